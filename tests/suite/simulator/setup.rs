//! What stays the same throughout a history: how the source is offered, and the settings of its `load` step.

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Via {
    Files(Format),
    Api(Paging),
    Query(Engine),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Csv,
    Json,
    Ndjson,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Paging {
    Page,
    Offset,
    LinkHeader,
    NextUrl,
    Token,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Sqlite,
    Postgres,
}

/// Which records the source offers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feed {
    /// Each row as it is now.
    Snapshot,
    /// Every version of every row, in one growing file or list.
    Growing,
    /// Each day's versions in files of their own.
    Dated,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Upsert,
    /// With no key.
    Append,
    Replace,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cursor {
    Id,
    Time,
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub via: Via,
    pub feed: Feed,
    pub mode: Mode,
    pub cursor: Option<Cursor>,
    pub keyed: bool,
    /// Rows have `updated_at`. Without it, a row that returns to an earlier value repeats its bytes.
    pub stamped: bool,
    /// An edit is sent as a patch of the keys that changed.
    pub partial: bool,
    /// A JSON record may leave out a key that is null.
    pub omits_keys: bool,
    pub states_total: bool,
    pub newest_first: bool,
    pub allow_empty: bool,
    /// Two steps, with a source and a range of ids each, load one table.
    pub two_steps: bool,
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn chance(rng: &mut Rng, percent: u8) -> bool {
    rng.u8(..100) < percent
}

pub fn has_postgres() -> bool {
    std::env::var_os("ETLD_TEST_POSTGRES_URL").is_some()
}

impl Setup {
    pub fn random(rng: &mut Rng) -> Self {
        let format = pick(rng, &[Format::Csv, Format::Csv, Format::Json, Format::Ndjson]);
        let paging = pick(rng, &[Paging::Page, Paging::Offset, Paging::LinkHeader, Paging::NextUrl, Paging::Token]);
        let engine = if rng.bool() && has_postgres() { Engine::Postgres } else { Engine::Sqlite };
        let (files, api, query) = (Via::Files(format), Via::Api(paging), Via::Query(engine));
        let via = pick(rng, &[files, files, files, api, api, api, query, query]);
        let mode = pick(rng, &[Mode::Upsert, Mode::Upsert, Mode::Append, Mode::Replace]);
        let feed = match (via, mode) {
            (_, Mode::Replace) | (Via::Query(_), _) | (Via::Api(_), Mode::Append) => Feed::Snapshot,
            (Via::Api(_), Mode::Upsert) => pick(rng, &[Feed::Snapshot, Feed::Growing]),
            (Via::Files(_), Mode::Append) => pick(rng, &[Feed::Dated, Feed::Growing]),
            (Via::Files(_), Mode::Upsert) => pick(rng, &[Feed::Dated, Feed::Dated, Feed::Growing, Feed::Snapshot]),
        };
        let cursor = match (via, mode) {
            (Via::Files(_), _) | (_, Mode::Replace) => None,
            (_, Mode::Append) => Some(pick(rng, &[Cursor::Id, Cursor::Time])),
            (_, Mode::Upsert) => pick(rng, &[None, Some(Cursor::Id), Some(Cursor::Time), Some(Cursor::Time)]),
        };
        let is_json = !matches!(via, Via::Files(Format::Csv) | Via::Query(_));
        Self {
            via,
            feed,
            mode,
            cursor,
            keyed: mode == Mode::Upsert || (mode == Mode::Replace && rng.bool()),
            stamped: via != files || chance(rng, 30),
            partial: is_json && mode == Mode::Upsert && feed != Feed::Snapshot && chance(rng, 40),
            omits_keys: is_json && rng.bool(),
            states_total: via == api && chance(rng, 60),
            newest_first: via == api && cursor.is_some() && rng.bool(),
            allow_empty: mode == Mode::Replace && via != query && chance(rng, 30),
            two_steps: mode != Mode::Replace && chance(rng, 15),
        }
    }

    /// Whether every record of an input has the same columns, unlike in JSON.
    pub fn is_tabular(&self) -> bool {
        matches!(self.via, Via::Files(Format::Csv) | Via::Query(_))
    }

    pub fn cursor_column(&self) -> Option<&'static str> {
        self.cursor.map(|cursor| if cursor == Cursor::Id { "id" } else { "updated_at" })
    }

    /// The manual asks for `>=` where values can tie and there is no key.
    pub fn cursor_is_inclusive(&self) -> bool {
        self.cursor == Some(Cursor::Time) && !self.keyed
    }

    /// A time as this source spells it.
    pub fn spell_time(&self, date: &str, time: &str) -> String {
        if matches!(self.via, Via::Api(_)) { format!("{date}T{time}Z") } else { format!("{date} {time}") }
    }

    /// The step's keys, other than those that say where the source is.
    pub fn step_keys(&self) -> String {
        let start = match self.cursor {
            Some(Cursor::Time) => format!("'{}'", self.spell_time("2024-01-01", "00:00:00")),
            _ => "0".into(),
        };
        let cursor = self.cursor_column().map(|column| format!("cursor = {{ column = '{column}', start = {start} }}"));
        let keys = [
            self.keyed.then_some("key = 'id'"),
            (self.mode == Mode::Replace).then_some("mode = 'replace'"),
            self.partial.then_some("partial = true"),
            self.allow_empty.then_some("allow_empty = true"),
            cursor.as_deref(),
        ];
        keys.into_iter().flatten().map(|key| format!("{key}\n")).collect()
    }

    /// Names for what this set-up exercises.
    pub fn features(&self) -> Vec<String> {
        let via = match self.via {
            Via::Files(_) => "files",
            Via::Api(_) => "API",
            Via::Query(_) => "query",
        };
        let mut features =
            vec![format!("{:?}", self.via), format!("{via} {:?}", self.feed), format!("{via} {:?}", self.mode)];
        features.extend(self.cursor.map(|cursor| format!("{via} by {cursor:?}")));
        let flags = [
            (self.partial, "partial"),
            (self.omits_keys, "omitted keys"),
            (self.states_total, "stated total"),
            (self.newest_first, "newest first"),
            (self.allow_empty, "allow_empty"),
            (self.two_steps, "two steps"),
        ];
        features.extend(flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, name)| name.to_owned()));
        features
    }

    /// All that [`Self::features`] can name, found by drawing far more set-ups than there are kinds.
    pub fn all_features() -> impl Iterator<Item = String> {
        (0..5_000).flat_map(|seed| Self::random(&mut Rng::with_seed(seed)).features())
    }
}
