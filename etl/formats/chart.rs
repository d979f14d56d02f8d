//! Rows as a line or bar chart: a PNG that reads well on a phone, drawn with a built-in font.

use chrono::{DateTime, NaiveDateTime};
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::base::{clock, redact, text};
use crate::data::Value;

pub const MAX_ROWS: usize = 50_000;
const MAX_BARS: usize = 30;
const WIDTH: u32 = 1280;
const FONT: &str = "sans-serif";
/// Large, because a phone shows the picture at under a third of its width.
const TEXT_SIZE: u32 = 40;
const INK: RGBColor = RGBColor(40, 44, 52);
const GRID: RGBColor = RGBColor(224, 227, 232);
const FALL: RGBColor = RGBColor(213, 94, 0);
/// Okabe and Ito's colours, which stay apart for colour-blind readers.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    FALL,
    INK,
];

#[derive(Clone, Copy, PartialEq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChartKind {
    Line,
    Bar,
}

/// The first column's distinct values, and a number for each of them in each series.
struct Data {
    labels: Vec<String>,
    series: Vec<(String, Vec<Option<f64>>)>,
}

type Area<'a> = DrawingArea<BitMapBackend<'a>, Shift>;
type Drawn = Result<(), Box<dyn std::error::Error>>;

/// The first column labels the rows, and each other is a series. Three columns whose second is
/// text are label, series and value.
pub fn draw(kind: ChartKind, title: &str, columns: &[String], rows: &[Vec<Value>]) -> Result<Vec<u8>, String> {
    let data = Data::read(columns, rows)?;
    let bars = data.labels.len() * data.series.len();
    if kind == ChartKind::Bar && bars > MAX_BARS {
        return Err(format!("{bars} bars are more than the {MAX_BARS} that fit; add a LIMIT, or use a line chart"));
    }
    let height = if kind == ChartKind::Bar { (bars as u32 * 64 + 220).max(480) } else { 900 };
    plotters::style::register_font(FONT, FontStyle::Normal, dejavu::sans::regular())
        .map_err(|_| "the font is damaged")?;
    let mut pixels = vec![255; (WIDTH * height * 3) as usize];
    let drawn = (|| {
        let whole = BitMapBackend::with_buffer(&mut pixels, (WIDTH, height)).into_drawing_area();
        let area = heading(&whole, title, &data)?;
        if kind == ChartKind::Line { lines(&area, &data) } else { bar_rows(&area, &data) }
    })();
    drawn.and_then(|()| encode(&pixels, height)).map_err(|error| format!("the chart could not be drawn: {error}"))
}

fn encode(pixels: &[u8], height: u32) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, WIDTH, height);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Fast);
    encoder.write_header()?.write_image_data(pixels)?;
    Ok(file)
}

impl Data {
    fn read(columns: &[String], rows: &[Vec<Value>]) -> Result<Self, String> {
        let is_long = columns.len() == 3 && rows.iter().all(|row| matches!(row[1], Value::Text(_)));
        let mut data = Self { labels: Vec::new(), series: Vec::new() };
        let mut places = std::collections::HashMap::new();
        for row in rows {
            let fresh = data.labels.len();
            let place = if is_long { *places.entry(row[0].to_string()).or_insert(fresh) } else { fresh };
            data.labels.extend((place == fresh).then(|| row[0].to_string()));
            for column in 1 + usize::from(is_long)..columns.len() {
                if row[column] != Value::Null && row[column].as_real().is_none() {
                    return Err(format!(
                        "a chart needs numbers in `{}`; put the labels first, and only numbers after them",
                        columns[column]
                    ));
                }
                data.set(
                    if is_long { row[1].to_string() } else { columns[column].clone() },
                    place,
                    row[column].as_real(),
                )?;
            }
        }
        data.series.iter_mut().for_each(|(_, values)| values.resize(data.labels.len(), None));
        if data.values().next().is_none() {
            return Err("a chart needs a column of labels, and then at least one with numbers".to_owned());
        }
        Ok(data)
    }

    fn set(&mut self, name: String, place: usize, value: Option<f64>) -> Result<(), String> {
        let index = self.series.iter().position(|(known, _)| *known == name).unwrap_or(self.series.len());
        if index == COLOURS.len() {
            return Err(format!("a chart has room for {} series; select fewer", COLOURS.len()));
        }
        self.series.extend((index == self.series.len()).then(|| (name, Vec::new())));
        let values = &mut self.series[index].1;
        values.resize(values.len().max(place + 1), None);
        // Past this, the arithmetic of an axis overflows.
        values[place] = value.filter(|value| value.abs() < 1e100);
        Ok(())
    }

    fn values(&self) -> impl Iterator<Item = f64> {
        self.series.iter().flat_map(|(_, values)| values).flatten().copied()
    }
}

fn text(size: u32) -> TextStyle<'static> {
    (FONT, size).into_font().color(&INK)
}

/// At most `length` characters of the user's text.
fn short(label: &str, length: usize) -> String {
    let label = redact::scrub(label).replace(char::is_control, " ");
    if label.chars().count() > length { label.chars().take(length - 1).chain(['…']).collect() } else { label }
}

fn extent(values: impl Iterator<Item = f64>) -> (f64, f64) {
    let (low, high) = values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
    let margin = if high - low > high.abs() * 1e-9 { 0.0 } else { (high.abs() * 0.05).max(1.0) };
    (low - margin, high + margin)
}

/// A number with as many decimals as tell values `step` apart, and millions as `M`.
fn figure(value: f64, step: f64) -> String {
    let (unit, letter) =
        [(1e12, "T"), (1e9, "B"), (1e6, "M")].into_iter().find(|(unit, _)| step >= unit / 100.0).unwrap_or((1.0, ""));
    let decimals = (-(step / unit).log10().floor()).clamp(0.0, 9.0) as usize;
    let digits = format!("{:.decimals$}", value / unit + 0.0);
    let digits = if decimals > 0 { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits };
    format!("{}{}", text::number(digits), if value == 0.0 { "" } else { letter })
}

/// Draws the title and the legend, and returns the room below them.
fn heading<'a>(whole: &Area<'a>, title: &str, data: &Data) -> Result<Area<'a>, Box<dyn std::error::Error>> {
    whole.draw_text(&short(title, 44), &text(54), (30, 34))?;
    let (mut x, mut y) = (30, 112);
    for ((name, _), colour) in data.series.iter().zip(COLOURS) {
        let name = short(name, 24);
        let width = whole.estimate_text_size(&name, &text(TEXT_SIZE))?.0 as i32 + 80;
        if x + width > WIDTH as i32 {
            (x, y) = (30, y + 52);
        }
        whole.draw(&Rectangle::new([(x, y - 5), (x + 28, y + 21)], colour.filled()))?;
        whole.draw_text(&name, &text(TEXT_SIZE), (x + 40, y))?;
        x += width;
    }
    Ok(whole.margin(y + 56, 24, 24, 40))
}

fn lines(area: &Area, data: &Data) -> Drawn {
    let times: Option<Vec<f64>> =
        data.labels.iter().map(|label| clock::parse_iso(label).map(|time| time.and_utc().timestamp() as f64)).collect();
    let numbers: Option<Vec<f64>> =
        data.labels.iter().map(|label| label.parse().ok().filter(|number: &f64| number.abs() < 1e100)).collect();
    let xs = times.clone().or(numbers).unwrap_or_else(|| (0..data.labels.len()).map(|index| index as f64).collect());
    let mut order: Vec<usize> = (0..xs.len()).collect();
    order.sort_by(|a, b| xs[*a].total_cmp(&xs[*b]));
    let ((left, right), (low, high)) = (extent(xs.iter().copied()), extent(data.values()));
    let (pad, step) = ((high - low) * 0.06, (high - low) / 10.0);
    let widths = [low, high].map(|end| {
        area.estimate_text_size(&format!("{}00", figure(end, step)), &text(TEXT_SIZE)).map_or(0, |size| size.0)
    });
    let mut chart = ChartBuilder::on(area)
        .x_label_area_size(64)
        .y_label_area_size(widths[0].max(widths[1]) + 10)
        .build_cartesian_2d(left..right, low - pad..high + pad)?;
    let mut mesh = chart.configure_mesh();
    mesh.disable_x_mesh()
        .x_labels(0)
        .y_labels(7)
        .max_light_lines(0)
        .bold_line_style(GRID.stroke_width(2))
        .axis_style(TRANSPARENT);
    mesh.label_style(text(TEXT_SIZE)).y_label_formatter(&|value| figure(*value, step / 10.0)).draw()?;

    // Labels stand at real points, evenly spread, so each is exactly true.
    let mut marked: Vec<usize> = (0..4)
        .map(|part| {
            order[order
                .partition_point(|index| xs[*index] < left + (right - left) * f64::from(part) / 3.0)
                .min(order.len() - 1)]
        })
        .collect();
    marked.dedup_by(|later, earlier| xs[*later] - xs[*earlier] < (right - left) / 4.5);
    let (origin_x, origin_y) = area.get_base_pixel();
    for index in marked {
        let time = DateTime::from_timestamp(xs[index] as i64, 0).filter(|_| times.is_some());
        let label =
            time.map_or_else(|| short(&data.labels[index], 11), |time| time_label(time.naive_utc(), right - left));
        let (x, y) = chart.backend_coord(&(xs[index], low - pad));
        let (x, half) = (x - origin_x, area.estimate_text_size(&label, &text(TEXT_SIZE))?.0 as i32 / 2);
        area.draw(&PathElement::new([(x, y - origin_y - 12), (x, y - origin_y + 6)], INK.stroke_width(2)))?;
        area.draw_text(
            &label,
            &text(TEXT_SIZE),
            ((x - half).min(area.dim_in_pixel().0 as i32 - 2 * half), y - origin_y + 16),
        )?;
    }
    for ((_, values), colour) in data.series.iter().zip(COLOURS).rev() {
        let points: Vec<(f64, f64)> = order.iter().filter_map(|index| Some((xs[*index], values[*index]?))).collect();
        // Segments with round joints: a thick path grows spikes at sharp turns.
        chart.draw_series(points.windows(2).map(|pair| PathElement::new(pair.to_vec(), colour.stroke_width(5))))?;
        chart.draw_series(
            points.iter().map(|point| Circle::new(*point, if points.len() <= 40 { 8 } else { 2 }, colour.filled())),
        )?;
    }
    Ok(())
}

fn time_label(time: NaiveDateTime, span_seconds: f64) -> String {
    let days = span_seconds / 86_400.0;
    let pattern = match days {
        _ if days > 200.0 => "%b %Y",
        _ if days > 3.0 || time.time() == chrono::NaiveTime::MIN => "%-d %b",
        _ => "%a %H:%M",
    };
    time.format(pattern).to_string()
}

/// Bars lie on their side, so that each label has a line to itself, with its value beside the bar.
fn bar_rows(area: &Area, data: &Data) -> Drawn {
    let (low, high) = extent(data.values().chain([0.0]));
    let step = (high - low) / 500.0;
    let width_of = |label: &str| area.estimate_text_size(label, &text(TEXT_SIZE)).map_or(0, |size| size.0 as i32);
    let labels: Vec<String> = data.labels.iter().map(|label| short(label, 18)).collect();
    let left = labels.iter().map(|label| width_of(label)).max().unwrap_or(0) + 24;
    let (width, height) = area.dim_in_pixel();
    let right = width as i32 - data.values().map(|value| width_of(&figure(value, step))).max().unwrap_or(0) - 16;
    let x_of = |value: f64| left + ((value - low) / (high - low) * f64::from(right - left)) as i32;
    let row_height = (height as i32 / (labels.len() * data.series.len()) as i32).min(90);
    let middle = text(TEXT_SIZE).pos(Pos::new(HPos::Left, VPos::Center));
    let mut top = 0;
    for (index, label) in labels.iter().enumerate() {
        area.draw_text(label, &middle, (0, top + row_height / 2))?;
        for ((_, values), colour) in data.series.iter().zip(COLOURS) {
            if let Some(value) = values[index] {
                let colour = if value < 0.0 && data.series.len() == 1 { FALL } else { colour };
                area.draw(&Rectangle::new(
                    [(x_of(0.0), top + 8), (x_of(value), top + row_height - 8)],
                    colour.filled(),
                ))?;
                area.draw_text(&figure(value, step), &middle, (x_of(value.max(0.0)) + 14, top + row_height / 2))?;
            }
            top += row_height;
        }
    }
    Ok(area.draw(&PathElement::new([(x_of(0.0), 0), (x_of(0.0), top)], INK.stroke_width(2)))?)
}
