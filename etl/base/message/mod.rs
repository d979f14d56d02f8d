//! A message for a phone, kept as structure and turned into text only when it is shown.

mod identity;
mod render;
pub mod table;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::redact;

pub use identity::MessageIdentity;
pub use render::{LengthUnit, Markup, TextFormat};

/// How bad a message's news is. It decides what is sent first, what may be folded, and what a fallback channel gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    #[serde(alias = "routine", alias = "notable")]
    Info,
    Warning,
    Failure,
    /// Data was lost, or etld itself cannot work. An alarm is never held back or shortened to a digest's line.
    Alarm,
}

/// How much a part of a message matters. When a message is too long, the lightest part is cut first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Weight {
    Routine,
    Notable,
    Warning,
    /// What explains a failure: a step's last output, or the rows that failed a check.
    Evidence,
    Failure,
    Essential,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    #[serde(rename = "weight")]
    pub severity: Severity,
    /// What happened, without the date or the time it took, as in `❌ daily failed at fetch`.
    pub subject: String,
    /// The first line. It must make sense alone, as a lock screen shows no more.
    pub headline: String,
    pub blocks: Vec<Block>,
    /// The command that shows whatever had to be cut.
    #[serde(default)]
    pub more: Option<String>,
    #[serde(default)]
    pub buttons: Vec<InlineButton>,
    /// The pipeline and the run that it is about, if any.
    #[serde(default)]
    pub pipeline: Option<String>,
    #[serde(default)]
    pub run_id: Option<i64>,
    /// The names of the channels that it goes to. A message about etld itself names none, and the outbox chooses.
    #[serde(default)]
    pub send_to: Vec<String>,
    /// It has come by the second way out, and is not passed on to yet another channel.
    #[serde(default)]
    pub is_relayed: bool,
}

/// A button under a message. It is stored as the pair `[label, data]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(String, String)", into = "(String, String)")]
pub struct InlineButton {
    pub label: String,
    /// What a press sends back.
    pub data: String,
}

impl From<(String, String)> for InlineButton {
    fn from((label, data): (String, String)) -> Self {
        Self { label, data }
    }
}

impl From<InlineButton> for (String, String) {
    fn from(button: InlineButton) -> Self {
        (button.label, button.data)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub weight: Weight,
    pub style: Style,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Style {
    Line,
    /// Starts after an empty line.
    Paragraph,
    /// Indented under the line before it.
    Detail,
    /// The end of a step's output: indented, and cut from the top.
    Tail,
    Monospace,
}

/// A file that follows a message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attachment {
    pub name: String,
    pub caption: String,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub bytes: Vec<u8>,
}

impl Attachment {
    pub const MAX_BYTES: usize = 10_000_000;
}

fn to_base64<S: serde::Serializer>(bytes: &[u8], out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn from_base64<'de, D: serde::Deserializer<'de>>(text: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(text)?).map_err(serde::de::Error::custom)
}

impl Message {
    pub fn new(severity: Severity, headline: impl Into<String>) -> Self {
        let headline = headline.into();
        Self {
            severity,
            subject: headline.clone(),
            headline,
            blocks: Vec::new(),
            more: None,
            buttons: Vec::new(),
            pipeline: None,
            run_id: None,
            send_to: Vec::new(),
            is_relayed: false,
        }
    }

    /// A warning with a paragraph that explains it.
    pub fn alert(headline: impl Into<String>, explanation: impl Into<String>) -> Self {
        let mut alert = Self::new(Severity::Warning, headline);
        alert.push(Weight::Failure, Style::Paragraph, explanation);
        alert
    }

    /// An alarm with a paragraph that explains it.
    pub fn alarm(headline: impl Into<String>, explanation: impl Into<String>) -> Self {
        Self { severity: Severity::Alarm, ..Self::alert(headline, explanation) }
    }

    pub fn is_bad_news(&self) -> bool {
        self.severity >= Severity::Warning
    }

    /// The tables that `report` steps have added.
    pub fn report_tables(&self) -> impl Iterator<Item = &str> {
        let tables =
            self.blocks.iter().filter(|block| block.style == Style::Monospace && block.weight < Weight::Warning);
        tables.map(|block| block.text.as_str())
    }

    pub fn push(&mut self, weight: Weight, style: Style, text: impl Into<String>) {
        let text = text.into();
        if !text.trim().is_empty() {
            self.blocks.push(Block { weight, style, text });
        }
    }

    /// Adds lines that belong together, after an empty line.
    pub fn push_paragraph(&mut self, weight: Weight, lines: impl IntoIterator<Item = String>) {
        self.push(weight, Style::Paragraph, lines.into_iter().collect::<Vec<_>>().join("\n"));
    }

    /// The same message with no secret in it.
    pub fn scrubbed(mut self) -> Self {
        for block in &mut self.blocks {
            // A table holds the user's rows, in which nothing is masked on a guess.
            let scrub = if block.style == Style::Monospace { redact::scrub_data } else { redact::scrub };
            block.text = scrub(&block.text).into_owned();
        }
        for text in [&mut self.subject, &mut self.headline] {
            *text = redact::scrub(text).into_owned();
        }
        self
    }
}
