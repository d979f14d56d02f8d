//! The journal read back: a day's entries, a chart, and a file for a doctor.

use chrono::Days;

use super::{EntryKind, Journal};
use crate::base::clock::Timestamp;
use crate::base::message::{Attachment, Message, Severity, Style, Weight};
use crate::base::schedule;
use crate::base::time;
use crate::base::zone::Zone;
use crate::data::Value;
use crate::db::{DatabaseError, Result};
use crate::formats::chart;
use crate::formats::csv::writer::CsvWriter;

const CHART_DAYS: u64 = 90;

/// A row of any of the three tables. Only a reading has numbers.
struct EntryRow {
    /// As in `2027-01-31 07:30:00`.
    local_time: Value,
    kind: EntryKind,
    systolic: Value,
    diastolic: Value,
    pulse: Value,
    /// A note, or a meal's caption.
    text: Value,
}

impl EntryRow {
    fn to_line(&self) -> String {
        let Self { local_time, kind, systolic, diastolic, pulse, text } = self;
        let what = match kind {
            EntryKind::Reading if *pulse == Value::Null => format!("🩺 {systolic}/{diastolic}"),
            EntryKind::Reading => format!("🩺 {systolic}/{diastolic}, pulse {pulse}"),
            EntryKind::Meal => "🍽".to_owned(),
            EntryKind::Note => "📝".to_owned(),
        };
        let local_time = local_time.to_string();
        let hour_and_minute = local_time.get(11..16).unwrap_or_default();
        format!("{hour_and_minute} {what} {text}").trim_end().to_owned()
    }
}

impl Journal {
    pub async fn today(&mut self, zone: Zone, now: Timestamp) -> Result<Message> {
        let date = now.with_timezone(&zone).date_naive();
        let rows = self.entries(zone, schedule::start_of_day(zone, date)).await?;
        let mut message = Message::new(
            Severity::Info,
            format!("{}{}", date.format("%A %-d %B"), if rows.is_empty() { ": nothing yet" } else { "" }),
        );
        for row in rows {
            message.push(Weight::Routine, Style::Line, row.to_line());
        }
        Ok(message)
    }

    pub async fn chart(&mut self, zone: Zone, now: Timestamp) -> Result<Option<Attachment>> {
        let readings = self
            .entries(zone, now - Days::new(CHART_DAYS))
            .await?
            .into_iter()
            .filter(|row| row.systolic != Value::Null);
        let rows: Vec<Vec<Value>> =
            readings.map(|row| vec![row.local_time, row.systolic, row.diastolic, row.pulse]).collect();
        if rows.is_empty() {
            return Ok(None);
        }
        let caption = format!("Blood pressure, last {CHART_DAYS} days");
        let columns = ["time", "systolic", "diastolic", "pulse"].map(String::from);
        let bytes = chart::draw(chart::ChartKind::Line, &caption, &columns, &rows).map_err(DatabaseError::permanent)?;
        Ok(Some(Attachment { name: "blood-pressure.png".to_owned(), caption, bytes }))
    }

    pub async fn export(&mut self, zone: Zone, now: Timestamp) -> Result<Option<Attachment>> {
        let rows = self.entries(zone, Timestamp::UNIX_EPOCH).await?;
        if rows.is_empty() {
            return Ok(None);
        }
        let mut sheet = CsvWriter::new(
            &[&format!("time ({zone})"), "kind", "systolic (mmHg)", "diastolic (mmHg)", "pulse", "note"]
                .map(String::from),
        );
        for row in rows {
            sheet.push(&[row.local_time, row.kind.noun().into(), row.systolic, row.diastolic, row.pulse, row.text]);
        }
        let name = format!("journal-{}.csv", now.with_timezone(&zone).date_naive());
        Ok(Some(Attachment { name, caption: "Every entry, oldest first".to_owned(), bytes: sheet.into_bytes() }))
    }

    /// Oldest first.
    async fn entries(&mut self, zone: Zone, since: Timestamp) -> Result<Vec<EntryRow>> {
        let sql = "SELECT taken_at, 'blood_pressure', systolic, diastolic, pulse, note FROM blood_pressure WHERE taken_at >= $1 \
                   UNION ALL SELECT taken_at, 'meals', NULL, NULL, NULL, caption FROM meals WHERE taken_at >= $1 \
                   UNION ALL SELECT taken_at, 'notes', NULL, NULL, NULL, note FROM notes WHERE taken_at >= $1 ORDER BY 1";
        let read = |[taken_at, table, systolic, diastolic, pulse, text]: [Value; 6]| {
            let local_time = match time::parse_iso(&taken_at.to_string()) {
                Some(time) => time.and_utc().with_timezone(&zone).format("%Y-%m-%d %H:%M:%S").to_string().into(),
                None => taken_at,
            };
            let kind = EntryKind::of_table(&table).expect("the query names the table");
            EntryRow { local_time, kind, systolic, diastolic, pulse, text }
        };
        Ok(self.database.query_columns(sql, &[since.into()]).await?.into_iter().map(read).collect())
    }
}
