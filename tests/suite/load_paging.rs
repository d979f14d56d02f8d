//! `load` from a paged API: the setting is followed to the true end, and a reply that points on is not success.

mod counts;
mod replies;

use serde_json::{Value, json};

use crate::load_sources::{api, fails, loads_five, number, project, two_from};
use crate::support::http::{Reply, Request, Server};
use crate::support::{Backend, assert_contains};

const DATA: &str = "records = 'data'\n";
const BY_PAGE: &str = "records = 'data'\npaginate = { page = 'page' }\n";

/// The page that `?page=` asks for, from 1.
fn page(request: &Request) -> u64 {
    number(request, "page").max(1)
}

/// `envelope` with the records of a page as its `data`. Five rows make three pages.
fn with_page(page: u64, mut envelope: Value) -> Value {
    envelope["data"] = two_from(page * 2 - 1).into();
    envelope
}

fn next_link(page: u64) -> Option<String> {
    (page < 3).then(|| format!("/items?page={}", page + 1))
}

/// The setting that a failure's message tells the user to write.
#[track_caller]
fn advice(server: &Server, keys: &str) -> String {
    let run = project(Backend::Sqlite, &format!("{}/items?size=2", server.url()), keys).run();
    assert_eq!(run.status, "failed", "{run:?}");
    let message = run.step("load").message();
    assert_contains(message, "has more pages");
    let setting = regex_lite::Regex::new(r#"paginate = (\{.*?\}|"link")"#).unwrap();
    setting.find(message).expect(message).as_str().to_owned()
}

#[test]
fn every_way_of_paging_reads_every_page() {
    loads_five(&api(|request| json!(two_from(number(request, "p") * 2 - 1))), "paginate = { page = 'p' }");
    loads_five(&api(|request| json!(two_from(number(request, "skip") + 1))), "paginate = { offset = 'skip' }");
    loads_five(
        &api(|request| json!(two_from(number(request, "after") + 1))),
        "paginate = { after = 'id', param = 'after' }",
    );
    let by_link = Server::start(|request| {
        let at = number(request, "at");
        let next = if at < 4 { format!(", </items?at={}&x=a,b>; rel=\"next\"", at + 2) } else { String::new() };
        Reply::json(200, &json!(two_from(at + 1))).header("Link", format!("</items>; rel=\"first\"{next}"))
    });
    loads_five(&by_link, "paginate = 'link'");
    let envelope = |next: fn(u64) -> String| {
        api(move |request| {
            let at = request.param("at").map_or(0, |at| at.trim_end_matches("+/=").parse().unwrap());
            json!({"data": two_from(at + 1), "meta": {"next": (at < 4).then(|| next(at + 2))}})
        })
    };
    loads_five(&envelope(|at| format!("?at={at}")), "records = 'data'\npaginate = { next = 'meta.next' }");
    loads_five(
        &envelope(|at| format!("{at}+/=")),
        "records = 'data'\npaginate = { cursor = 'meta.next', param = 'at' }",
    );
}

#[test]
fn a_post_carries_its_body_as_json_with_the_page_in_it() {
    let server = api(|request| {
        let body: Value = serde_json::from_slice(&request.body).unwrap();
        assert_eq!((&*request.method, request.header("content-type")), ("POST", Some("application/json")));
        assert_eq!(body["name"], "\"daily\"");
        json!(two_from(body["paging"]["from"].as_u64().unwrap() + 1))
    });
    loads_five(
        &server,
        "body = { name = '\"{{ pipeline }}\"', paging = { from = 0 } }\npaginate = { offset = 'paging.from' }",
    );
}

#[test]
fn an_empty_page_with_a_next_link_is_not_the_end() {
    let server = api(|request| match number(request, "page") {
        0 | 1 => json!({"data": two_from(1), "next": "?page=2"}),
        2 => json!({"data": [], "next": "?page=3"}),
        _ => json!({"data": [{"id": 3}, {"id": 4}, {"id": 5}], "next": null}),
    });
    loads_five(&server, "records = 'data'\npaginate = { next = 'next' }");
    loads_five(&server, "records = 'data'\npaginate = { page = 'page' }");
}

#[test]
fn an_unfollowed_next_link_is_not_success() {
    let pointing = api(|_| json!({"data": two_from(1), "links": {"next": "/more"}}));
    fails(&pointing, "records = 'data'", "try paginate = { next = \"links.next\" }, or paginate = false");
    fails(&pointing, "records = 'data'\npaginate = { next = 'link.next' }", "has more pages, going by links.next");
    for (mut reply, sign) in [
        (json!({"has_more": true}), "has_more"),
        (json!({"total": 250, "page": 1}), "total"),
        (json!({"orders": {"pageInfo": {"hasNextPage": true}}}), "orders.pageInfo.hasNextPage"),
        (json!({"result": {"_links": {"next": {"href": "/p2"}}}}), "result._links.next.href"),
        (json!({"done": false}), "done"),
        (json!({"offset": "itr/rec"}), "offset"),
    ] {
        reply["data"] = two_from(1).into();
        fails(&api(move |_| reply.clone()), "records = 'data'", &format!("going by {sign};"));
    }
    let misspelt = "records = 'data'\npaginate = { next = 'more.uri' }";
    fails(&api(|_| json!({"data": two_from(1), "more": {"url": "/2"}})), misspelt, "going by more.url");
    let whole = api(|_| json!({"data": two_from(1), "total": 2, "next_billing_date": "2027-01-01", "error": null}));
    assert_eq!(project(Backend::Sqlite, &whole.url(), "records = 'data'").run().status, "ok");
    fails(&Server::start(|_| Reply::text(200, "id\n1\n").header("Link", "</2>; rel=next")), "", "paginate = \"link\"");
    assert_eq!(
        project(Backend::Sqlite, &pointing.url(), "records = 'data'\npaginate = false").run().step("load").rows,
        Some(2)
    );
}

#[test]
fn paging_that_goes_round_in_circles_is_refused() {
    fails(&api(|_| json!(two_from(1))), "paginate = { page = 'ignored' }", "the same records again as page 2");
    let circle = api(
        |request| json!({"data": [{"id": number(request, "at")}], "next": format!("?at={}", 1 + number(request, "at") % 2)}),
    );
    fails(&circle, "records = 'data'\npaginate = { next = 'next' }", "leads back to a page that it gave already");
}

#[test]
fn the_setting_is_followed_whatever_else_the_reply_holds() {
    let by = |path: &str| format!("{DATA}paginate = {{ next = '{path}' }}");
    let listed = api(|request| with_page(page(request), json!({"links": [{"href": next_link(page(request))}]})));
    loads_five(&listed, &by("links.0.href"));
    let crowded = api(|request| {
        let mut reply: Value = (0..20_000).map(|field| (format!("count_{field}"), field)).collect();
        reply["x1"] = next_link(page(request)).into();
        with_page(page(request), reply)
    });
    loads_five(&crowded, &by("x1"));
    let with_nan = Server::start(|request| {
        let reply = with_page(page(request), json!({"next": next_link(page(request))})).to_string();
        Reply::new(200, "application/json", reply.replace("{\"id\"", "{\"x\":NaN,\"id\""))
    });
    loads_five(&with_nan, &(by("next") + "\nnulls = ['NaN']"));
    for misleading in
        [json!({"done": true}), json!({"has_more": false}), json!({"total_pages": 1}), json!({"total": 2})]
    {
        let server = api(move |request| {
            let mut reply = with_page(page(request), misleading.clone());
            reply["on"] = next_link(page(request)).into();
            reply
        });
        loads_five(&server, &by("on"));
        loads_five(&server, BY_PAGE);
    }
    let lone = api(
        |request| json!({"id": page(request), "next": (page(request) < 5).then(|| format!("?page={}", page(request) + 1))}),
    );
    loads_five(&lone, "records = '.'\npaginate = { next = 'next' }");
}

#[test]
fn the_setting_that_a_failure_shows_for_a_sign_in_the_body_loads_every_page() {
    // The parameter that the API takes, and its envelope for a page, given the next one's number if there is one.
    type Envelope = fn(u64, Option<u64>) -> Value;
    fn token(next: Option<u64>) -> Option<String> {
        next.map(|page| format!("t{page}"))
    }
    let apis: [(&str, Envelope); 14] = [
        ("after", |_, next| json!({"paging": {"next": {"after": token(next)}}})),
        ("pageToken", |_, next| json!({"nextPageToken": token(next)})),
        ("cursor", |_, next| json!({"response_metadata": {"next_cursor": token(next).unwrap_or_default()}})),
        ("continuation", |_, next| json!({"continuation": token(next)})),
        ("marker", |_, next| json!({"IsTruncated": next.is_some(), "NextMarker": token(next)})),
        (
            "after",
            |page, next| json!({"pageInfo": {"hasNextPage": next.is_some(), "endCursor": token(Some(page + 1))}}),
        ),
        ("page", |page, _| json!({"@odata.nextLink": next_link(page)})),
        ("page", |page, _| json!({"weiter": next_link(page), "self": format!("/items?page={page}")})),
        ("page", |page, _| {
            let back = (page > 1).then(|| json!({"rel": "prev", "href": "/items"}));
            let on = next_link(page).map(|link| json!({"rel": "next", "href": link}));
            json!({"links": back.into_iter().chain(on).collect::<Value>()})
        }),
        ("page", |_, next| json!({"next_page": next})),
        ("page", |_, next| json!({"last": next.is_none()})),
        ("page", |_, next| json!({"end_of_stream": next.is_none()})),
        ("page", |page, _| json!({"meta": {"page": page, "pages": 3}})),
        ("page", |_, _| json!({"totalResults": "5"})),
    ];
    for (parameter, envelope) in apis {
        let server = api(move |request| {
            let page = request.param(parameter).map_or(1, |asked| asked.trim_start_matches('t').parse().unwrap());
            with_page(page, envelope(page, (page < 3).then_some(page + 1)))
        });
        loads_five(&server, &(DATA.to_owned() + &advice(&server, DATA)));
    }
    let from_zero = api(|request| {
        with_page(number(request, "page") + 1, json!({"number": number(request, "page"), "totalPages": 3}))
    });
    let by_offset = api(
        |request| json!({"startAt": number(request, "startAt"), "total": 5, "data": two_from(number(request, "startAt") + 1)}),
    );
    for server in [from_zero, by_offset] {
        loads_five(&server, &(DATA.to_owned() + &advice(&server, DATA)));
    }
}

#[test]
fn the_setting_that_a_failure_shows_for_a_header_loads_every_page() {
    type Header = fn(u64) -> Option<String>;
    let next: Header = |page| (page < 3).then(|| (page + 1).to_string());
    let apis: [(&str, &str, Header); 6] = [
        ("X-WP-TotalPages", "page", |_| Some("3".into())),
        ("X-Total-Count", "page", |_| Some("5".into())),
        ("X-Pagination-Page-Count", "page", |_| Some("3".into())),
        ("X-Next-Page", "page", next),
        ("X-Next-Cursor", "cursor", next),
        ("x-ms-continuation", "x-ms-continuation", next),
    ];
    for (name, parameter, value) in apis {
        let server = Server::start(move |request| {
            let asked = if parameter == name { request.header(name) } else { request.param(parameter) };
            let page = asked.map_or(1, |page| page.parse().unwrap());
            Reply::json(200, &json!(two_from(page * 2 - 1))).header(name, value(page).unwrap_or_default())
        });
        loads_five(&server, &advice(&server, ""));
    }
    let ranged = Server::start(|request| {
        let at = number(request, "offset");
        Reply::json(206, &json!(two_from(at + 1))).header("Content-Range", format!("{at}-{}/5", at + 1))
    });
    loads_five(&ranged, &advice(&ranged, ""));
}

#[test]
fn a_token_that_is_an_object_goes_back_in_the_body() {
    let server = api(|request| {
        let body: Value = serde_json::from_slice(&request.body).unwrap();
        let page = body["ExclusiveStartKey"]["id"]["N"].as_u64().unwrap_or(1);
        with_page(page, json!({"Count": 2, "LastEvaluatedKey": (page < 3).then(|| json!({"id": {"N": page + 1}}))}))
    });
    let keys = format!("{DATA}body = {{ TableName = 'a' }}\n");
    loads_five(&server, &(keys.clone() + &advice(&server, &keys)));
}

#[test]
fn a_mistyped_path_fails_and_shows_the_right_one() {
    let server = api(|request| {
        let page = number(request, "at").max(1);
        with_page(page, json!({"meta": {"resume": (page < 3).then_some(page + 1)}}))
    });
    let setting = advice(&server, &format!("{DATA}paginate = {{ cursor = 'meta.resmue', param = 'at' }}"));
    assert_eq!(setting, r#"paginate = { cursor = "meta.resume", param = "at" }"#);
    loads_five(&server, &(DATA.to_owned() + &setting));
}

#[test]
fn a_complete_reply_raises_no_alarm() {
    for mut reply in [
        json!({"next_billing_date": "2027-01-01", "next_id": 9, "stats": {"errors": 3, "total": 80}, "pages": 300}),
        json!({"has_more": false, "next_cursor": "abc"}),
        json!({"total_count": 5, "scroll_id": "abc"}),
        json!({"href": "/items?offset=0&limit=20", "links": {"last": "/items?page=9"}, "@odata.deltaLink": "/items?d=1"}),
        json!({"next": null, "count": 5, "error": "", "errors": [], "error_code": 0, "status": "OK", "code": 404}),
    ] {
        reply["data"] = (1..=5).map(|id| json!({"id": id, "status": "failed", "error": "x", "next": "/a"})).collect();
        loads_five(&api(move |_| reply.clone()), DATA);
    }
}

#[test]
fn the_usual_marks_of_the_last_page_end_paging() {
    let flagged_link = Server::start(|request| {
        let page = page(request);
        let link = format!("</items?page={}>; rel=\"next\"; results=\"{}\"", page + 1, page < 3);
        Reply::json(if page > 3 { 500 } else { 200 }, &json!(two_from(page * 2 - 1))).header("Link", link)
    });
    loads_five(&flagged_link, "paginate = 'link'");
    let to_itself =
        api(|request| with_page(page(request), json!({"next": format!("?page={}", (page(request) + 1).min(3))})));
    loads_five(&to_itself, &format!("{DATA}paginate = {{ next = 'next' }}"));
    let same_token = api(|request| with_page(page(request), json!({"next": (page(request) + 1).min(3)})));
    loads_five(&same_token, &format!("{DATA}paginate = {{ cursor = 'next', param = 'page' }}"));

    let past_the_end = [
        Reply::text(400, "no such page"),
        Reply::json(200, &json!({"error": "no such page"})),
        Reply::json(200, &with_page(3, json!({}))),
    ];
    for answer in past_the_end {
        let server = Server::start(move |request| match page(request) {
            page @ ..=3 => Reply::json(200, &with_page(page, json!({"total_pages": 3}))),
            _ => answer.clone(),
        });
        loads_five(&server, BY_PAGE);
    }
}

#[test]
fn no_page_is_asked_for_past_an_end_that_is_corroborated() {
    let flagged = api(|request| with_page(page(request), json!({"has_more": page(request) < 3})));
    let counted = api(|request| with_page(page(request), json!({"total": 5})));
    for server in [flagged, counted] {
        loads_five(&server, BY_PAGE);
        assert_eq!(server.requests().len(), 3);
    }
}

#[test]
fn a_sign_of_the_end_that_has_proved_wrong_does_not_excuse_a_failure() {
    let server = Server::start(|request| match page(request) {
        page @ ..=2 => Reply::json(200, &with_page(page, json!({"has_more": false}))),
        _ => Reply::text(404, ""),
    });
    fails(&server, BY_PAGE, "404");
    let partial = api(|request| {
        with_page(page(request), json!({"has_more": false, "error": (page(request) > 1).then_some("busy")}))
    });
    fails(&partial, BY_PAGE, "busy");
}

#[test]
fn empty_pages_do_not_go_on_for_ever() {
    let endless = |has_more: Value| {
        api(move |request| {
            with_page(page(request), json!({"has_more": has_more, "next": format!("?page={}", page(request) + 1)}))
        })
    };
    let keys = format!("{DATA}paginate = {{ next = 'next' }}");
    fails(&endless(json!(true)), &keys, "200 empty pages in a row");
    let server = endless(Value::Null);
    project(Backend::Sqlite, &server.url(), &keys)
        .etld(&["run"])
        .expect_code(0)
        .expect_stdout("200 empty pages in a row");
    let server = endless(json!(false));
    loads_five(&server, &keys);
    assert_eq!(server.requests().len(), 4);
}
