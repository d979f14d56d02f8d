//! A stated count is compared with the rows, and pages that shift while they are read are read again.

use std::sync::Mutex;

use serde_json::{Value, json};

use super::{BY_PAGE, DATA, next_link, page, with_page};
use crate::load_sources::{api, fails, loads_five, number, project};
use crate::support::http::Server;
use crate::support::{Backend, assert_lacks};

const BY_OFFSET: &str = "records = 'data'\npaginate = { offset = 'skip' }\n";

/// The ids 1 to 6, three at a time. `change` is given them after each first page, with the number of the walk.
fn shifting(states_total: bool, change: impl Fn(&mut Vec<u64>, u64) + Send + Sync + 'static) -> Server {
    let state = Mutex::new(((1..=6).collect::<Vec<u64>>(), 0));
    api(move |request| {
        let (ids, walks) = &mut *state.lock().unwrap();
        let skip = number(request, "skip") as usize;
        let data: Value = ids.iter().skip(skip).take(3).map(|id| json!({"id": id})).collect();
        let reply = json!({"data": data, "total": states_total.then_some(ids.len())});
        if skip == 0 {
            *walks += 1;
            change(ids, *walks);
        }
        reply
    })
}

/// What the run printed, and the ids in the table.
#[track_caller]
fn load(server: &Server, keys: &str) -> (String, String) {
    let sandbox = project(Backend::Sqlite, &server.url(), keys);
    let output = sandbox.etld(&["run"]).expect_code(0);
    (output.stdout, sandbox.query("SELECT id FROM t ORDER BY id").join(" "))
}

#[test]
fn pages_that_end_short_of_the_stated_count_fail_unless_it_is_said_to_be_rough() {
    let server =
        api(|request| with_page(page(request), json!({"total_count": 2300, "next": next_link(page(request))})));
    for keys in [&format!("{DATA}paginate = {{ next = 'next' }}\n"), BY_PAGE] {
        fails(&server, keys, "states 2,300 rows in total_count, but gave 5; if ");
        loads_five(&server, &format!("{keys}check_total = false"));
    }
    let one_page = api(|_| json!({"hits": {"total": {"value": 9, "relation": "eq"}, "hits": [{"id": 1}]}}));
    fails(&one_page, "records = 'hits.hits'", "check_total = false");
    assert_eq!(load(&one_page, "records = 'hits.hits'\npaginate = false").1, "1");
}

#[test]
fn a_count_that_is_met_is_noted_as_the_sum_over_the_items() {
    let server = api(|request| with_page(page(request), json!({"count": 5})));
    let sandbox = project(Backend::Sqlite, &(server.url() + "/{{ item }}"), &format!("{BY_PAGE}each = 'a,b'"));
    sandbox.etld(&["run"]).expect_code(0).expect_stdout("10 rows, as the source states");
}

#[test]
fn a_count_of_one_page_or_of_what_remains_is_not_a_total() {
    for (name, counts) in [
        ("count", [2, 2, 1, 0]),
        ("total", [2, 2, 1, 0]),
        ("count", [2; 4]),
        ("count", [5, 3, 1, 0]),
        ("total", [3, 1, 0, 0]),
    ] {
        let server = api(move |request| with_page(page(request), json!({name: counts[page(request) as usize - 1]})));
        let (summary, ids) = load(&server, BY_PAGE);
        assert_eq!(ids, "1 2 3 4 5");
        assert_lacks(&summary, "states");
        assert_eq!(server.requests().len(), 4);
    }
}

#[test]
fn a_row_that_is_edited_or_deleted_between_pages_makes_it_walk_again() {
    let edited = shifting(false, |ids, walk| ids.rotate_left(usize::from(walk == 1)));
    let deleted = shifting(true, |ids, walk| ids.retain(|&id| walk > 1 || id != 1));
    for (server, expected) in [(edited, "1 2 3 4 5 6"), (deleted, "2 3 4 5 6")] {
        let sandbox = project(Backend::Sqlite, &server.url(), &format!("{BY_OFFSET}key = 'id'"));
        sandbox.etld(&["run"]).expect_code(0).expect_stdout("walked the pages again");
        assert_eq!(sandbox.query("SELECT id FROM t ORDER BY id").join(" "), expected);
        // The discarded walk is no part of what is remembered.
        assert_eq!(sandbox.run().status, "no_data");
    }
}

#[test]
fn pages_that_never_settle_fail_unless_rows_were_only_added_at_the_end() {
    fails(&shifting(false, |ids, _| ids.rotate_left(1)), BY_OFFSET, "changed while its pages were read, 3 times");
    fails(&shifting(true, |ids, walk| ids.insert(0, 10 + walk)), BY_OFFSET, "total moved between 8 and 9");
    assert_eq!(load(&shifting(true, |ids, walk| ids.push(6 + walk)), BY_OFFSET).1, "1 2 3 4 5 6 7 8 9");
}

#[test]
fn paging_by_key_is_accepted_while_the_total_moves() {
    let server = api(|request| {
        let after = number(request, "after");
        with_page(after.div_ceil(2) + 1, json!({"total": if after == 0 { 6 } else { 5 }}))
    });
    loads_five(&server, &format!("{DATA}paginate = {{ after = 'id', param = 'after' }}"));
}

#[test]
fn a_key_that_the_source_itself_repeats_is_accepted_and_identical_rows_beyond_the_count_need_a_key() {
    let overlapping = |version: fn(u64) -> u64, total: u64| {
        api(move |request| {
            let page = page(request);
            let data: Value =
                (page..=page + 1).filter(|_| page <= 3).map(|id| json!({"id": id, "v": version(page)})).collect();
            json!({"data": data, "total_count": total})
        })
    };
    assert_eq!(load(&overlapping(|page| page, 6), BY_PAGE).1, "1 2 2 3 3 4");
    let doubled = overlapping(|_| 0, 4);
    fails(&doubled, BY_PAGE, "2 of them twice; set a `key`");
    assert_eq!(load(&doubled, &format!("{BY_PAGE}key = 'id'")).1, "1 2 3 4");
}
