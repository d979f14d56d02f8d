//! Rows as a line or bar chart: a PNG that reads well on a phone, drawn with a built-in font.

use chrono::{DateTime, NaiveDateTime};
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::base::{text, time};
use crate::data::Value;

pub const MAX_ROWS: usize = 50_000;
const MAX_BARS: usize = 30;
/// A larger number is left out, as the arithmetic of an axis would overflow.
const MAX_MAGNITUDE: f64 = 1e100;
const WIDTH: u32 = 1280;
const FONT: &str = "sans-serif";
/// Large, because a phone shows the picture at under a third of its width.
const TEXT_SIZE: u32 = 40;
const INK: RGBColor = RGBColor(40, 44, 52);
const GRID: RGBColor = RGBColor(224, 227, 232);
const NEGATIVE: RGBColor = RGBColor(213, 94, 0);
/// Okabe and Ito's colours, which stay apart for colour-blind readers.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    NEGATIVE,
    INK,
];

#[derive(Clone, Copy, PartialEq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChartKind {
    Line,
    Bar,
}

/// The first column's distinct values, and a number for each of them in each series.
struct ChartData {
    labels: Vec<String>,
    series: Vec<(String, Vec<Option<f64>>)>,
}

type Area<'a> = DrawingArea<BitMapBackend<'a>, Shift>;
type DrawResult = Result<(), Box<dyn std::error::Error>>;

/// The first column labels the rows, and each other is a series. Three columns whose second is
/// text are label, series and value.
pub fn draw(kind: ChartKind, title: &str, columns: &[String], rows: &[Vec<Value>]) -> Result<Vec<u8>, String> {
    let data = ChartData::read(columns, rows)?;
    let bars = data.labels.len() * data.series.len();
    if kind == ChartKind::Bar && bars > MAX_BARS {
        return Err(format!("{bars} bars are more than the {MAX_BARS} that fit; add a LIMIT, or use a line chart"));
    }
    let height = if kind == ChartKind::Bar { (bars as u32 * 64 + 220).max(480) } else { 900 };
    plotters::style::register_font(FONT, FontStyle::Normal, dejavu::sans::regular())
        .map_err(|_| "the font is damaged")?;
    let mut pixels = vec![255; (WIDTH * height * 3) as usize];
    paint(&mut pixels, height, kind, title, &data)
        .and_then(|()| encode(&pixels, height))
        .map_err(|error| format!("the chart could not be drawn: {error}"))
}

fn paint(pixels: &mut [u8], height: u32, kind: ChartKind, title: &str, data: &ChartData) -> DrawResult {
    let whole = BitMapBackend::with_buffer(pixels, (WIDTH, height)).into_drawing_area();
    let area = draw_heading(&whole, title, data)?;
    match kind {
        ChartKind::Line => draw_lines(&area, data),
        ChartKind::Bar => draw_bars(&area, data),
    }
}

fn encode(pixels: &[u8], height: u32) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, WIDTH, height);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Fast);
    encoder.write_header()?.write_image_data(pixels)?;
    Ok(file)
}

impl ChartData {
    fn read(columns: &[String], rows: &[Vec<Value>]) -> Result<Self, String> {
        // In long form, each row is a label, the name of a series, and a value.
        let is_long = columns.len() == 3 && rows.iter().all(|row| matches!(row[1], Value::Text(_)));
        let mut data = Self { labels: Vec::new(), series: Vec::new() };
        let mut places = std::collections::HashMap::new();
        for row in rows {
            let label = row[0].to_string();
            let next_place = data.labels.len();
            let place = if is_long { *places.entry(label.clone()).or_insert(next_place) } else { next_place };
            if place == next_place {
                data.labels.push(label);
            }
            let first_value = if is_long { 2 } else { 1 };
            for column in first_value..columns.len() {
                if row[column] != Value::Null && row[column].as_real().is_none() {
                    return Err(format!(
                        "a chart needs numbers in `{}`; put the labels first, and only numbers after them",
                        columns[column]
                    ));
                }
                let series = if is_long { row[1].to_string() } else { columns[column].clone() };
                data.set(series, place, row[column].as_real())?;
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
        if index == self.series.len() {
            self.series.push((name, Vec::new()));
        }
        let values = &mut self.series[index].1;
        values.resize(values.len().max(place + 1), None);
        values[place] = value.filter(|value| value.abs() < MAX_MAGNITUDE);
        Ok(())
    }

    fn values(&self) -> impl Iterator<Item = f64> {
        self.series.iter().flat_map(|(_, values)| values).flatten().copied()
    }
}

fn text_style(size: u32) -> TextStyle<'static> {
    (FONT, size).into_font().color(&INK)
}

/// At most `length` characters of the user's text.
fn truncated(label: &str, length: usize) -> String {
    let label = label.replace(char::is_control, " ");
    if label.chars().count() > length { label.chars().take(length - 1).chain(['…']).collect() } else { label }
}

/// The lowest and the highest value, moved apart if they are the same.
fn extent(values: impl Iterator<Item = f64>) -> (f64, f64) {
    let (low, high) = values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
    let margin = if high - low > high.abs() * 1e-9 { 0.0 } else { (high.abs() * 0.05).max(1.0) };
    (low - margin, high + margin)
}

/// A number with as many decimals as tell values `step` apart, and millions as `M`.
fn format_number(value: f64, step: f64) -> String {
    let (unit, letter) =
        [(1e12, "T"), (1e9, "B"), (1e6, "M")].into_iter().find(|(unit, _)| step >= unit / 100.0).unwrap_or((1.0, ""));
    let decimals = (-(step / unit).log10().floor()).clamp(0.0, 9.0) as usize;
    // Adding zero turns -0 into 0.
    let digits = format!("{:.decimals$}", value / unit + 0.0);
    let digits = if decimals > 0 { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits };
    format!("{}{}", text::number(digits), if value == 0.0 { "" } else { letter })
}

/// Draws the title and the legend, and returns the room below them.
fn draw_heading<'a>(whole: &Area<'a>, title: &str, data: &ChartData) -> Result<Area<'a>, Box<dyn std::error::Error>> {
    whole.draw_text(&truncated(title, 44), &text_style(54), (30, 34))?;
    let (mut x, mut y) = (30, 112);
    for ((name, _), colour) in data.series.iter().zip(COLOURS) {
        let name = truncated(name, 24);
        let width = whole.estimate_text_size(&name, &text_style(TEXT_SIZE))?.0 as i32 + 80;
        if x + width > WIDTH as i32 {
            x = 30;
            y += 52;
        }
        whole.draw(&Rectangle::new([(x, y - 5), (x + 28, y + 21)], colour.filled()))?;
        whole.draw_text(&name, &text_style(TEXT_SIZE), (x + 40, y))?;
        x += width;
    }
    Ok(whole.margin(y + 56, 24, 24, 40))
}

/// Where the labels of a line chart lie from left to right.
struct XAxis {
    /// For each label: its time in seconds, if all are times; its number, if all are numbers; or else its index.
    positions: Vec<f64>,
    is_time: bool,
    /// The labels' indexes, by position.
    order: Vec<usize>,
    left: f64,
    right: f64,
}

impl XAxis {
    fn new(labels: &[String]) -> Self {
        let times: Option<Vec<f64>> =
            labels.iter().map(|label| time::parse_iso(label).map(|time| time.and_utc().timestamp() as f64)).collect();
        let numbers: Option<Vec<f64>> =
            labels.iter().map(|label| label.parse().ok().filter(|number: &f64| number.abs() < MAX_MAGNITUDE)).collect();
        let is_time = times.is_some();
        let positions = times.or(numbers).unwrap_or_else(|| (0..labels.len()).map(|index| index as f64).collect());
        let mut order: Vec<usize> = (0..positions.len()).collect();
        order.sort_by(|a, b| positions[*a].total_cmp(&positions[*b]));
        let (left, right) = extent(positions.iter().copied());
        Self { positions, is_time, order, left, right }
    }

    /// Up to four ticks, evenly spread, with their text. Each stands at a real point, so none is interpolated.
    fn ticks(&self, labels: &[String]) -> Vec<(f64, String)> {
        let Self { positions, order, left, right, .. } = self;
        let span = right - left;
        let first_from = |x: f64| order[order.partition_point(|index| positions[*index] < x).min(order.len() - 1)];
        let mut ticks: Vec<usize> = (0..4).map(|third| first_from(left + span * f64::from(third) / 3.0)).collect();
        ticks.dedup_by(|later, earlier| positions[*later] - positions[*earlier] < span / 4.5);
        let text_of = |index: usize| match DateTime::from_timestamp(positions[index] as i64, 0) {
            Some(time) if self.is_time => time_label(time.naive_utc(), span),
            _ => truncated(&labels[index], 11),
        };
        ticks.into_iter().map(|index| (positions[index], text_of(index))).collect()
    }
}

fn draw_lines(area: &Area, data: &ChartData) -> DrawResult {
    let axis = XAxis::new(&data.labels);
    let (low, high) = extent(data.values());
    let pad = (high - low) * 0.06;
    let step = (high - low) / 10.0;
    let widths = [low, high].map(|end| {
        area.estimate_text_size(&format!("{}00", format_number(end, step)), &text_style(TEXT_SIZE))
            .map_or(0, |size| size.0)
    });
    let mut chart = ChartBuilder::on(area)
        .x_label_area_size(64)
        .y_label_area_size(widths[0].max(widths[1]) + 10)
        .build_cartesian_2d(axis.left..axis.right, low - pad..high + pad)?;
    let mut mesh = chart.configure_mesh();
    mesh.disable_x_mesh()
        .x_labels(0)
        .y_labels(7)
        .max_light_lines(0)
        .bold_line_style(GRID.stroke_width(2))
        .axis_style(TRANSPARENT);
    mesh.label_style(text_style(TEXT_SIZE)).y_label_formatter(&|value| format_number(*value, step / 10.0)).draw()?;

    let (origin_x, origin_y) = area.get_base_pixel();
    for (position, label) in axis.ticks(&data.labels) {
        let (x, y) = chart.backend_coord(&(position, low - pad));
        let x = x - origin_x;
        let half = area.estimate_text_size(&label, &text_style(TEXT_SIZE))?.0 as i32 / 2;
        area.draw(&PathElement::new([(x, y - origin_y - 12), (x, y - origin_y + 6)], INK.stroke_width(2)))?;
        area.draw_text(
            &label,
            &text_style(TEXT_SIZE),
            ((x - half).min(area.dim_in_pixel().0 as i32 - 2 * half), y - origin_y + 16),
        )?;
    }
    for ((_, values), colour) in data.series.iter().zip(COLOURS).rev() {
        let points: Vec<(f64, f64)> =
            axis.order.iter().filter_map(|index| Some((axis.positions[*index], values[*index]?))).collect();
        // One thick path would grow spikes at sharp turns, so draw each segment, and a dot at each joint.
        chart.draw_series(points.windows(2).map(|pair| PathElement::new(pair.to_vec(), colour.stroke_width(5))))?;
        chart.draw_series(
            points.iter().map(|point| Circle::new(*point, if points.len() <= 40 { 8 } else { 2 }, colour.filled())),
        )?;
    }
    Ok(())
}

fn time_label(time: NaiveDateTime, span_seconds: f64) -> String {
    let days = span_seconds / 86_400.0;
    let pattern = if days > 200.0 {
        "%b %Y"
    } else if days > 3.0 || time.time() == chrono::NaiveTime::MIN {
        "%-d %b"
    } else {
        "%a %H:%M"
    };
    time.format(pattern).to_string()
}

/// Bars lie on their side, so that each label has a line to itself, with its value beside the bar.
fn draw_bars(area: &Area, data: &ChartData) -> DrawResult {
    let (low, high) = extent(data.values().chain([0.0]));
    let step = (high - low) / 500.0;
    let width_of = |label: &str| area.estimate_text_size(label, &text_style(TEXT_SIZE)).map_or(0, |size| size.0 as i32);
    let labels: Vec<String> = data.labels.iter().map(|label| truncated(label, 18)).collect();
    let left = labels.iter().map(|label| width_of(label)).max().unwrap_or(0) + 24;
    let (width, height) = area.dim_in_pixel();
    let right = width as i32 - data.values().map(|value| width_of(&format_number(value, step))).max().unwrap_or(0) - 16;
    let x_of = |value: f64| left + ((value - low) / (high - low) * f64::from(right - left)) as i32;
    let row_height = (height as i32 / (labels.len() * data.series.len()) as i32).min(90);
    let middle = text_style(TEXT_SIZE).pos(Pos::new(HPos::Left, VPos::Center));
    let mut top = 0;
    for (index, label) in labels.iter().enumerate() {
        area.draw_text(label, &middle, (0, top + row_height / 2))?;
        for ((_, values), colour) in data.series.iter().zip(COLOURS) {
            if let Some(value) = values[index] {
                let colour = if value < 0.0 && data.series.len() == 1 { NEGATIVE } else { colour };
                area.draw(&Rectangle::new(
                    [(x_of(0.0), top + 8), (x_of(value), top + row_height - 8)],
                    colour.filled(),
                ))?;
                area.draw_text(
                    &format_number(value, step),
                    &middle,
                    (x_of(value.max(0.0)) + 14, top + row_height / 2),
                )?;
            }
            top += row_height;
        }
    }
    Ok(area.draw(&PathElement::new([(x_of(0.0), 0), (x_of(0.0), top)], INK.stroke_width(2)))?)
}
