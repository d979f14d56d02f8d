//! A source that changes from day to day, as a seed decides. It knows nothing of etld or of the model.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::setup::{Cursor, Feed, Format, Mode, Paging, Setup, Via, chance, pick};

pub type Record = Map<String, Value>;

/// The column that [`Event::ColumnGoes`] takes away.
pub const GOING_COLUMN: &str = "legacy";

/// The year of [`Event::FutureRow`].
pub const FUTURE_YEAR: &str = "2099";

/// One file, or all that the API or the query has, oldest first and before any cursor is applied.
#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    pub name: String,
    pub columns: Vec<&'static str>,
    pub records: Vec<Record>,
}

/// What the source has at the end of a day.
#[derive(Debug, Default)]
pub struct Offer {
    pub events: Vec<Event>,
    pub inputs: Vec<Input>,
    pub page_size: usize,
    /// The event that spoils today's answer.
    pub fault: Option<Event>,
    /// What the API has until it has sent one page.
    pub before_shift: Option<Vec<Record>>,
    pub price_has_fractions: bool,
    pub due_has_times: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Insert,
    Edit,
    /// The first row's `qty` goes 5, 0, 5, …
    Reversal,
    Delete,
    DeleteAll,
    /// A row takes its id and time today, below those of another, and shows only tomorrow.
    LateCommit,
    /// A row has the highest time of the days before.
    Tie,
    FutureRow,
    NullCursor,
    ColumnComes,
    ColumnGoes,
    /// `score` gets its first value.
    EmptyColumnFills,
    IntegerWidens,
    DateWidens,
    RowMovesBetweenPages,
    RowIsDeletedBetweenPages,
    /// A page or a file ends in the middle of its JSON.
    CutOff,
    /// The connection closes before a page's stated length.
    ConnectionBreaks,
    ErrorReply,
    /// The pages end before the stated total.
    PagesEndEarly,
}

impl Event {
    pub const CHANGES: [Self; 14] = [
        Self::Insert,
        Self::Edit,
        Self::Reversal,
        Self::Delete,
        Self::DeleteAll,
        Self::LateCommit,
        Self::Tie,
        Self::FutureRow,
        Self::NullCursor,
        Self::ColumnComes,
        Self::ColumnGoes,
        Self::EmptyColumnFills,
        Self::IntegerWidens,
        Self::DateWidens,
    ];

    /// These happen while etld reads.
    pub const MISHAPS: [Self; 6] = [
        Self::RowMovesBetweenPages,
        Self::RowIsDeletedBetweenPages,
        Self::CutOff,
        Self::ConnectionBreaks,
        Self::ErrorReply,
        Self::PagesEndEarly,
    ];
}

pub struct Source {
    rng: Rng,
    setup: Setup,
    /// The share of days, in per cent, on which nothing happens but a reversal.
    quiet_days: u8,
    columns: Vec<&'static str>,
    /// In the order of their last change.
    rows: Vec<Record>,
    /// Every committed version or patch, oldest first.
    versions: Vec<Record>,
    dated_files: Vec<Input>,
    uncommitted: Vec<Record>,
    past_events: Vec<Event>,
    last_id: i64,
    day: u32,
    minute: u32,
    /// The highest `updated_at` that could be seen yesterday.
    high_water: Option<Value>,
}

impl Source {
    pub fn new(mut rng: Rng, setup: Setup, ids_above: i64) -> Self {
        let mut columns = vec!["id", "name", "qty", "price", "due", "score", GOING_COLUMN];
        columns.extend(setup.stamped.then_some("updated_at"));
        columns.extend((!setup.is_tabular()).then_some("meta"));
        Self {
            quiet_days: pick(&mut rng, &[5, 5, 5, 70]),
            rng,
            setup,
            columns,
            rows: Vec::new(),
            versions: Vec::new(),
            dated_files: Vec::new(),
            uncommitted: Vec::new(),
            past_events: Vec::new(),
            last_id: ids_above,
            day: 0,
            minute: 0,
            high_water: None,
        }
    }

    /// Lives through one day. A mishap needs etld to be reading.
    pub fn next_day(&mut self, is_read: bool) -> Offer {
        (self.day, self.minute) = (self.day + 1, 0);
        let (first_version, first_event) = (self.versions.len(), self.past_events.len());
        let mut offer = Offer { page_size: self.rng.usize(1..=6), ..Offer::default() };
        for record in std::mem::take(&mut self.uncommitted) {
            self.commit(record);
        }
        self.change();
        if is_read && chance(&mut self.rng, 30) {
            self.have_mishap(&mut offer);
        }
        self.high_water = (self.rows.iter().filter(|row| has_ordinary_time(row)))
            .filter_map(|row| row["updated_at"].as_str())
            .max()
            .map(Value::from);
        Offer {
            events: self.past_events[first_event..].to_vec(),
            inputs: self.inputs(first_version),
            price_has_fractions: self.has_had(Event::IntegerWidens),
            due_has_times: self.has_had(Event::DateWidens),
            ..offer
        }
    }

    fn change(&mut self) {
        if self.day == 1 {
            for _ in 0..self.rng.usize(1..=8) {
                self.apply(Event::Insert);
            }
        } else if self.allows(Event::Reversal) && chance(&mut self.rng, self.quiet_days) {
            self.apply(Event::Reversal);
        } else {
            for _ in 0..self.rng.usize(0..=5) {
                let choices = [&Event::CHANGES[..], &[Event::Insert, Event::Edit, Event::Edit, Event::Edit]].concat();
                let choices: Vec<_> = choices.into_iter().filter(|event| self.allows(*event)).collect();
                let event = pick(&mut self.rng, &choices);
                self.apply(event);
                if event == Event::DeleteAll {
                    break;
                }
            }
        }
    }

    fn has_had(&self, event: Event) -> bool {
        self.past_events.contains(&event)
    }

    /// Leaves out what the manual says that this set-up cannot see, such as an edit behind a cursor on `id`.
    fn allows(&self, event: Event) -> bool {
        let Setup { via, feed, mode, cursor, keyed, states_total, .. } = self.setup;
        let is_first = !self.has_had(event);
        let sees_edits = mode != Mode::Append && cursor != Some(Cursor::Id);
        let by_time = cursor == Some(Cursor::Time);
        let is_api = matches!(via, Via::Api(_));
        let pages_can_shift = is_api && via != Via::Api(Paging::Token) && feed == Feed::Snapshot && cursor.is_none();
        // A new header would change the records that an append has had.
        let header_is_fixed = mode == Mode::Append && feed == Feed::Growing && self.setup.is_tabular();
        match event {
            Event::Insert => true,
            Event::Edit | Event::Reversal => sees_edits && !self.rows.is_empty(),
            Event::Delete | Event::DeleteAll => mode == Mode::Replace && !self.rows.is_empty(),
            Event::LateCommit => keyed && cursor.is_some(),
            Event::Tie => by_time && self.high_water.is_some(),
            Event::FutureRow => by_time && is_first,
            Event::NullCursor => by_time && is_first && (keyed || !is_api),
            Event::ColumnComes | Event::ColumnGoes => is_first && !header_is_fixed,
            Event::EmptyColumnFills | Event::IntegerWidens | Event::DateWidens => is_first,
            Event::RowMovesBetweenPages => pages_can_shift,
            // Without a total, a deletion leaves no trace.
            Event::RowIsDeletedBetweenPages => pages_can_shift && states_total,
            Event::CutOff => is_api || via == Via::Files(Format::Json),
            Event::ConnectionBreaks | Event::ErrorReply => is_api,
            Event::PagesEndEarly => states_total,
        }
    }

    /// Most events show in a new row, whose values follow from the events so far.
    fn apply(&mut self, event: Event) {
        self.past_events.push(event);
        match event {
            Event::Edit => {
                let index = self.rng.usize(..self.rows.len());
                return self.edit_at_random(index);
            }
            Event::Reversal => {
                let index = (0..self.rows.len()).min_by_key(|index| self.rows[*index]["id"].as_i64()).unwrap();
                let qty = if self.rows[index].get("qty") == Some(&json!(5)) { 0 } else { 5 };
                return self.edit(index, "qty", json!(qty));
            }
            Event::Delete => {
                self.rows.remove(self.rng.usize(..self.rows.len()));
                return;
            }
            Event::DeleteAll => return self.rows.clear(),
            Event::LateCommit => {
                let record = self.new_row();
                self.uncommitted.push(record);
            }
            Event::ColumnComes => self.columns.push("extra"),
            Event::ColumnGoes => {
                self.columns.retain(|column| *column != GOING_COLUMN);
                // Behind a cursor, a row cannot change without a new time.
                if self.setup.cursor.is_none() {
                    self.rows.iter_mut().for_each(|row| row.retain(|key, _| key != GOING_COLUMN));
                }
            }
            _ => {}
        }
        let mut record = self.new_row();
        match event {
            Event::Tie => record["updated_at"] = self.high_water.clone().unwrap(),
            Event::NullCursor => record["updated_at"] = Value::Null,
            Event::FutureRow => {
                record["updated_at"] = self.setup.spell_time(&format!("{FUTURE_YEAR}-01-01"), "00:00:00").into();
            }
            _ => {}
        }
        self.commit(record);
    }

    fn have_mishap(&mut self, offer: &mut Offer) {
        let choices: Vec<_> = Event::MISHAPS.into_iter().filter(|event| self.allows(*event)).collect();
        let Some(event) = self.rng.choice(choices) else { return };
        if matches!(event, Event::RowMovesBetweenPages | Event::RowIsDeletedBetweenPages) {
            while self.rows.len() <= offer.page_size {
                self.apply(Event::Insert);
            }
            offer.before_shift = Some(self.rows.clone());
            let on_first_page = self.rng.usize(..offer.page_size);
            if event == Event::RowMovesBetweenPages {
                self.edit_at_random(on_first_page);
            } else {
                self.rows.remove(on_first_page);
            }
        } else {
            // So that there is a record to spoil, whatever the cursor.
            self.apply(Event::Insert);
            offer.fault = Some(event);
        }
        self.past_events.push(event);
    }

    fn new_row(&mut self) -> Record {
        self.last_id += 1;
        let mut record: Record = self.columns.clone().into_iter().map(|key| (key.into(), self.value(key))).collect();
        self.omit_nulls(&mut record);
        record
    }

    fn omit_nulls(&mut self, record: &mut Record) {
        record.retain(|_, value| !(self.setup.omits_keys && value.is_null() && chance(&mut self.rng, 70)));
    }

    fn commit(&mut self, record: Record) {
        self.versions.push(record.clone());
        self.rows.push(record);
    }

    fn edit_at_random(&mut self, index: usize) {
        let editable = self.columns.iter().filter(|column| !matches!(**column, "id" | "updated_at"));
        let column = pick(&mut self.rng, &editable.copied().collect::<Vec<_>>());
        let value = if chance(&mut self.rng, 25) { Value::Null } else { self.value(column) };
        self.edit(index, column, value);
    }

    fn edit(&mut self, index: usize, column: &str, value: Value) {
        // In a list of versions, nothing says that a row's next version is later than one of 2099 or of no time.
        if self.setup.feed == Feed::Growing && self.setup.cursor.is_some() && !has_ordinary_time(&self.rows[index]) {
            return;
        }
        let mut row = self.rows.remove(index);
        let mut patch = Record::from_iter([("id".into(), row["id"].clone()), (column.into(), value)]);
        if self.setup.stamped {
            patch.insert("updated_at".into(), self.value("updated_at"));
        }
        row.extend(patch.clone());
        row.retain(|key, _| self.columns.contains(&key.as_str()));
        self.omit_nulls(&mut row);
        self.versions.push(if self.setup.partial { patch } else { row.clone() });
        self.rows.push(row);
    }

    fn value(&mut self, column: &str) -> Value {
        let [has_scores, has_fractions, has_times] =
            [Event::EmptyColumnFills, Event::IntegerWidens, Event::DateWidens].map(|event| self.has_had(event));
        let rng = &mut self.rng;
        match column {
            "id" => json!(self.last_id),
            "updated_at" => {
                self.minute += 1;
                let time = format!("{:02}:{:02}:00", 10 + self.minute / 60, self.minute % 60);
                json!(self.setup.spell_time(&format!("2024-03-{:02}", self.day), &time))
            }
            _ if chance(rng, 10) => Value::Null,
            "qty" => json!(rng.i64(0..10)),
            "price" if has_fractions => json!(f64::from(rng.u8(1..50)) + pick(rng, &[0.25, 0.5, 0.75])),
            "price" => json!(rng.i64(1..50)),
            "due" if has_times => json!(format!("2024-05-{:02} 16:{:02}:00", rng.u8(1..=28), rng.u8(..60))),
            "due" => json!(format!("2024-05-{:02}", rng.u8(1..=28))),
            "score" if has_scores => json!(rng.i64(-5..100)),
            "score" => Value::Null,
            "meta" => match rng.u8(..4) {
                0 => json!({}),
                1 => json!({"hold": pick(rng, &["held", "free"])}),
                _ => json!({"hold": pick(rng, &["held", "free"]), "tier": rng.i64(1..4)}),
            },
            _ => json!(pick(rng, &["ash", "birch", "cedar", "elm, red", "O'Hara", "the \"oak\"", "ipê"])),
        }
    }

    fn inputs(&mut self, first_version_of_today: usize) -> Vec<Input> {
        match (self.setup.via, self.setup.feed) {
            (_, Feed::Growing) => vec![self.input("all".into(), &self.versions)],
            (_, Feed::Dated) => {
                let today = self.versions[first_version_of_today..].to_vec();
                let files = self.split(&format!("day{}", self.day), &today);
                self.dated_files.extend(files);
                self.dated_files.clone()
            }
            (Via::Files(_), Feed::Snapshot) if !self.rows.is_empty() => {
                let mut rows = self.rows.clone();
                rows.sort_by_key(|row| row["id"].as_i64());
                self.split("part", &rows)
            }
            (_, Feed::Snapshot) => vec![self.input("all".into(), &self.rows)],
        }
    }

    /// Deals the records, in order, into up to three files.
    fn split(&mut self, prefix: &str, mut records: &[Record]) -> Vec<Input> {
        let mut files = Vec::new();
        while !records.is_empty() {
            let takes_rest = files.len() == 2 || self.rng.bool();
            let (taken, rest) =
                records.split_at(if takes_rest { records.len() } else { self.rng.usize(1..=records.len()) });
            files.push(self.input(format!("{prefix}_{}", files.len() + 1), taken));
            records = rest;
        }
        files
    }

    fn input(&self, name: String, records: &[Record]) -> Input {
        let as_offered = |record: &Record| {
            if !self.setup.is_tabular() {
                return record.clone();
            }
            let cell = |column: &&str| (column.to_string(), record.get(*column).cloned().unwrap_or_default());
            self.columns.iter().map(cell).collect()
        };
        Input { name, columns: self.columns.clone(), records: records.iter().map(as_offered).collect() }
    }
}

pub fn time_of(record: &Record) -> Option<&str> {
    record.get("updated_at")?.as_str()
}

fn has_ordinary_time(record: &Record) -> bool {
    time_of(record).is_some_and(|time| !time.starts_with(FUTURE_YEAR))
}
