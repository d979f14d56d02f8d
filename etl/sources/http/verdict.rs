//! Decides whether a finished walk through the pages got every row, or must be made again.
//!
//! Pages are not a snapshot. A repeated row or a changed total shows that the source moved meanwhile,
//! and a stated total shows whether the pages ended early.

use super::repeats::Repeats;
use super::totals::TotalRange;
use crate::base::{StepError, text};
use crate::formats::error::{Result, refuse};

const MAX_WALKS: usize = 3;

pub struct FinishedWalk {
    pub records: u64,
    pub repeats: Repeats,
    pub total: Option<TotalRange>,
    pub is_positional: bool,
    /// It began at page 1.
    pub may_have_page_zero: bool,
}

#[derive(Default)]
pub struct AcceptedWalk {
    /// The source's own count, if it equals the records that were read.
    pub stated_count: Option<u64>,
    pub is_empty: bool,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

/// Judges `walk`, which came after the `earlier` ones. `None` asks for another.
pub fn judge(name: &str, walk: &FinishedWalk, earlier: &[FinishedWalk], has_key: bool) -> Result<Option<AcceptedWalk>> {
    let walks = earlier.len() + 1;
    // The same repeats on two walks are in the source's data, as the versions of a row are.
    let rows_moved = walk.repeats.count > 0 && earlier.iter().all(|other| other.repeats != walk.repeats);
    let total_changed = walk.total.as_ref().is_some_and(|total| total.lowest != total.highest);
    let is_settled = !rows_moved && !total_changed;
    if !is_settled && walks < MAX_WALKS {
        return Ok(None);
    }
    // Rows that were only added at the end shift nothing.
    let only_grew =
        !rows_moved && walk.total.as_ref().is_some_and(|total| total.only_grew && walk.records >= total.last);
    if !is_settled && walk.is_positional && !only_grew {
        return Err(StepError::Retryable(format!(
            "{name} changed while its pages were read, {walks} times in a row ({}), so rows may be missing; \
             ask for an order that does not change, such as by id, or page by `after` or `cursor`",
            disturbance(walk)
        )));
    }
    let mut accepted = AcceptedWalk { is_empty: walk.records == 0, ..AcceptedWalk::default() };
    if let Some(first) = earlier.first() {
        accepted.notes.push(format!("walked the pages again ({walks} walks), as {}", disturbance(first)));
    }
    if let Some(total) = &walk.total {
        compare(name, walk, total, has_key, &mut accepted)?;
    }
    Ok(Some(accepted))
}

fn compare(
    name: &str,
    walk: &FinishedWalk,
    total: &TotalRange,
    has_key: bool,
    accepted: &mut AcceptedWalk,
) -> Result<()> {
    let FinishedWalk { records, repeats, .. } = *walk;
    let mismatch = |stated: u64| {
        format!("{name} states {} in {}, but gave {}", text::count(stated, "row"), total.path, text::number(records))
    };
    if records < total.lowest {
        let way_out = "if that count is not to be trusted, set check_total = false";
        let zero = if walk.may_have_page_zero { "if pages count from 0, add start = 0 to `paginate`; " } else { "" };
        return Err(StepError::Retryable(format!("{}; {zero}{way_out}", mismatch(total.lowest))));
    }
    if records > total.highest && !has_key && repeats.identical > 0 {
        refuse!(
            "{}, {} of them twice; set a `key`, or check_total = false if the repeats are real",
            mismatch(total.highest),
            text::number(repeats.identical)
        );
    }
    if records - repeats.identical < total.lowest {
        // Either the source has identical rows, or its order is not the same from page to page.
        accepted.warnings.push(format!(
            "{name} reaches its stated count only with {} that came twice; \
             if it has no identical rows, others are missing, so ask for a fixed order, such as by id",
            text::count(repeats.identical, "row")
        ));
    } else if records > total.highest {
        accepted.notes.push(mismatch(total.highest));
    } else if records == total.last {
        accepted.stated_count = Some(records);
    }
    Ok(())
}

fn disturbance(walk: &FinishedWalk) -> String {
    match &walk.total {
        Some(TotalRange { path, lowest, highest, .. }) if lowest != highest => {
            format!("{path} moved between {} and {}", text::number(lowest), text::number(highest))
        }
        _ => format!("{} came on more than one page", text::count(walk.repeats.count, "row")),
    }
}
