//! The journal read back: a day's entries, a chart, and a file for a doctor.

use chrono::Days;
use chrono_tz::Tz;

use super::Journal;
use crate::base::clock::{self, Timestamp};
use crate::base::message::{Attachment, Message, Style, Weight};
use crate::base::schedule;
use crate::data::Value;
use crate::db::{DatabaseError, Result};
use crate::formats::chart;
use crate::formats::csv::writer::CsvWriter;

const CHART_DAYS: u64 = 90;

impl Journal {
    pub async fn today(&mut self, zone: Tz, now: Timestamp) -> Result<Message> {
        let date = now.with_timezone(&zone).date_naive();
        let rows = self.entries(zone, schedule::start_of_day(zone, date)).await?;
        let mut message = Message::new(
            Weight::Routine,
            format!("{}{}", date.format("%A %-d %B"), if rows.is_empty() { ": nothing yet" } else { "" }),
        );
        for row in rows {
            let what = match row[1].to_string().as_str() {
                "reading" if row[4] == Value::Null => format!("🩺 {}/{}", row[2], row[3]),
                "reading" => format!("🩺 {}/{}, pulse {}", row[2], row[3], row[4]),
                "meal" => "🍽".to_owned(),
                _ => "📝".to_owned(),
            };
            message.push(
                Weight::Routine,
                Style::Line,
                format!("{} {what} {}", row[0].to_string().get(11..16).unwrap_or_default(), row[5]).trim_end(),
            );
        }
        Ok(message)
    }

    pub async fn chart(&mut self, zone: Tz, now: Timestamp) -> Result<Option<Attachment>> {
        let readings =
            self.entries(zone, now - Days::new(CHART_DAYS)).await?.into_iter().filter(|row| row[2] != Value::Null);
        let rows: Vec<Vec<Value>> = readings.map(|row| [&row[..1], &row[2..5]].concat()).collect();
        if rows.is_empty() {
            return Ok(None);
        }
        let (caption, columns) = (
            format!("Blood pressure, last {CHART_DAYS} days"),
            ["time", "systolic", "diastolic", "pulse"].map(String::from),
        );
        let bytes = chart::draw(chart::ChartKind::Line, &caption, &columns, &rows).map_err(DatabaseError::permanent)?;
        Ok(Some(Attachment { name: "blood-pressure.png".to_owned(), caption, bytes }))
    }

    pub async fn export(&mut self, zone: Tz, now: Timestamp) -> Result<Option<Attachment>> {
        let rows = self.entries(zone, Timestamp::UNIX_EPOCH).await?;
        let mut sheet = CsvWriter::new(
            &[&format!("time ({zone})"), "kind", "systolic (mmHg)", "diastolic (mmHg)", "pulse", "note"]
                .map(String::from),
        );
        rows.iter().for_each(|row| sheet.push(row));
        let name = format!("journal-{}.csv", now.with_timezone(&zone).date_naive());
        Ok((!rows.is_empty()).then(|| Attachment {
            name,
            caption: "Every entry, oldest first".to_owned(),
            bytes: sheet.into_bytes(),
        }))
    }

    /// Local time, kind, systolic, diastolic, pulse and text; oldest first.
    async fn entries(&mut self, zone: Tz, since: Timestamp) -> Result<Vec<Vec<Value>>> {
        let sql = "SELECT taken_at, 'reading', systolic, diastolic, pulse, note FROM blood_pressure WHERE taken_at >= $1 \
                   UNION ALL SELECT taken_at, 'meal', NULL, NULL, NULL, caption FROM meals WHERE taken_at >= $1 \
                   UNION ALL SELECT taken_at, 'note', NULL, NULL, NULL, note FROM notes WHERE taken_at >= $1 ORDER BY 1";
        let mut rows = self.database.query(sql, &[since.into()]).await?;
        for row in &mut rows {
            if let Some(time) = clock::parse_iso(&row[0].to_string()) {
                row[0] = time.and_utc().with_timezone(&zone).format("%Y-%m-%d %H:%M:%S").to_string().into();
            }
        }
        Ok(rows)
    }
}
