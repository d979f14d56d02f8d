//! Many waiting messages folded into one, so that the end of an outage is not a flood.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::base::message::{Message, Style, Weight};
use crate::base::{clock, text};

/// This is more than one message can show. Past it, the lightest subjects count only towards the total.
const MAX_SUBJECTS: usize = 200;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Backlog {
    total: u64,
    groups: Vec<SubjectGroup>,
}

/// The messages that share a subject.
#[derive(Debug, Serialize, Deserialize)]
struct SubjectGroup {
    count: u64,
    latest: Message,
}

impl From<Message> for Backlog {
    fn from(latest: Message) -> Self {
        Self { total: 1, groups: vec![SubjectGroup { count: 1, latest }] }
    }
}

impl Backlog {
    pub fn append(&mut self, later: Self) {
        self.total += later.total;
        for mut group in later.groups {
            if let Some(same) = self.groups.iter().position(|known| known.latest.subject == group.latest.subject) {
                group.count += self.groups.remove(same).count;
            }
            self.groups.push(group);
        }
        if self.groups.len() > MAX_SUBJECTS {
            self.groups.sort_by_key(|group| Reverse(group.latest.weight));
            self.groups.truncate(MAX_SUBJECTS);
        }
    }

    pub fn to_message(&self, since: clock::Timestamp) -> Message {
        let failed = self.groups.iter().filter(|group| group.latest.weight >= Weight::Failure);
        let (mark, failures) = match failed.map(|group| group.count).sum::<u64>() {
            0 => ("📬", "no failure".to_owned()),
            count => ("❌", text::count(count, "failure")),
        };
        let headline = format!("{mark} {} could not be sent on time · {failures}", text::count(self.total, "message"));
        let mut digest = Message::new(Weight::Failure, headline);
        digest.more = Some("etld history".to_owned());
        digest.push(
            Weight::Essential,
            Style::Line,
            format!("Since {}. The latest of each kind:", clock::readable(since)),
        );
        for SubjectGroup { count, latest } in &self.groups {
            let times = if *count > 1 { format!("{} × ", text::number(count)) } else { String::new() };
            digest.push(latest.weight, Style::Paragraph, format!("{times}{}", latest.headline));
            for block in latest.blocks.iter().filter(|block| block.weight >= Weight::Warning) {
                let style = if block.style == Style::Paragraph { Style::Line } else { block.style };
                digest.push(latest.weight.min(Weight::Notable), style, block.text.clone());
            }
        }
        digest
    }
}
