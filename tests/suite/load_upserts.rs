//! What an upsert does to the columns that a record lacks, and that it works wherever plain SQL would.

use crate::load::{config, fails, inbox, loads, rows, runs_clean, runs_with_warning};
use crate::support::{Backend, Sandbox, assert_contains};

fn json_project(backend: Backend, settings: &str, first: &str) -> Sandbox {
    let sandbox = Sandbox::on(backend, &config("a.json", &format!("key = 'id'\n{settings}")));
    sandbox.write("a.json", first);
    runs_clean(&sandbox);
    sandbox
}

on_both_databases! {
    fn a_null_object_clears_only_the_columns_that_the_load_made_from_it(backend) {
        for settings in ["", "partial = true"] {
            let sandbox = json_project(backend, settings, r#"[{"id": 1, "review": {"stars": 5}}]"#);
            sandbox.query("ALTER TABLE t ADD COLUMN review_notes TEXT; UPDATE t SET review_notes = 'mine'");
            sandbox.write("a.json", r#"[{"id": 1, "review": null}]"#);
            runs_clean(&sandbox);
            assert_eq!(rows(&sandbox), ["1|NULL|mine"]);
        }
    }

    fn a_record_is_whole_whatever_else_is_in_its_batch_and_the_first_clearing_names_partial(backend) {
        let first = r#"[{"id": 1, "note": "x", "metadata": {"hold": "yes"}}, {"id": 2, "note": "y", "metadata": {"hold": "no"}}]"#;
        let alone = json_project(backend, "", first);
        alone.write("a.json", r#"[{"id": 3}]"#);
        runs_clean(&alone);
        alone.write("a.json", r#"[{"id": 1, "metadata": {}}]"#);
        runs_with_warning(&alone, "set partial = true");
        assert_eq!(rows(&alone)[..2], ["1|NULL|NULL", "2|y|no"]);
        alone.write("a.json", r#"[{"id": 2}]"#);
        runs_clean(&alone);

        let together = json_project(backend, "", first);
        together.write("a.json", r#"[{"id": 1, "metadata": {}}, {"id": 2, "note": "y", "metadata": {"hold": "no"}}]"#);
        runs_clean(&together);
        assert_eq!(rows(&together), ["1|NULL|NULL", "2|y|no"]);
    }

    fn patches_are_laid_over_the_stored_row_and_over_one_another(backend) {
        let sandbox = json_project(backend, "partial = true", r#"[{"id": 1, "a": 1, "b": 1, "c": 1}, {"id": 2, "a": 2}, {"id": 2, "b": 2}]"#);
        sandbox.write("a.json", r#"[{"id": 1, "a": 5}, {"id": 2, "c": 7}, {"id": 1, "b": null}, {"id": 3, "c": 9}, {"id": 1, "a": 6}]"#);
        runs_clean(&sandbox);
        assert_eq!(rows(&sandbox), ["1|6|NULL|1", "2|2|2|7", "3|NULL|NULL|9"]);
    }

    fn a_generated_column_takes_no_input(backend) {
        let sandbox = inbox(backend, "key = 'id'");
        sandbox.query("CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER, twice INTEGER NOT NULL GENERATED ALWAYS AS (n * 2) STORED)");
        loads(&sandbox, "a", "id,n,twice\n1,2,4\n");
        loads(&sandbox, "a", "id,n\n1,3\n");
        assert_eq!(rows(&sandbox), ["1|3|6"]);
    }

    fn rows_that_a_trigger_drops_are_counted_as_ignored(backend) {
        for settings in ["", "key = 'id'"] {
            let sandbox = inbox(backend, settings);
            sandbox.query("CREATE TABLE t (id INTEGER, n BIGINT); INSERT INTO t VALUES (0, 0)");
            sandbox.query(match backend {
                Backend::Sqlite => "CREATE TRIGGER picky BEFORE INSERT ON t WHEN new.n < 0 BEGIN SELECT RAISE(IGNORE); END",
                Backend::Postgres => "CREATE FUNCTION drop_row() RETURNS trigger AS 'BEGIN RETURN NULL; END' LANGUAGE plpgsql;
                    CREATE TRIGGER picky BEFORE INSERT ON t FOR EACH ROW WHEN (new.n < 0) EXECUTE FUNCTION drop_row()",
            });
            assert_contains(&loads(&sandbox, "a", "id,n\n1,1\n2,-1\n"), "2 rows (1 new, 1 ignored by the table)");
        }
    }
}

#[test]
fn sqlite_tables_keep_their_conflict_clauses_and_strictness() {
    let sandbox = inbox(Backend::Sqlite, "key = 'id'");
    sandbox.query(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, tag TEXT) STRICT; CREATE TABLE tags (tag TEXT PRIMARY KEY);
         CREATE TRIGGER added AFTER INSERT ON t BEGIN INSERT OR IGNORE INTO tags VALUES (new.tag); END;
         CREATE TRIGGER changed AFTER UPDATE ON t BEGIN INSERT OR IGNORE INTO tags VALUES (new.tag); END",
    );
    loads(&sandbox, "a", "id,tag,day,ok,later\n1,a,31/01/2026,true,\n2,a,,,\n3,b,,,\n");
    assert_contains(
        &loads(&sandbox, "a", "id,tag,day,ok,later\n1,a,31 Jan 2026,true,\n3,a,,,1.5\n"),
        "1 changed, 1 unchanged",
    );
    assert_eq!(rows(&sandbox), ["1|a|2026-01-31|1|NULL", "2|a|NULL|NULL|NULL", "3|a|NULL|NULL|1.5"]);

    let sandbox = inbox(Backend::Sqlite, "");
    sandbox.query("CREATE TABLE t (id INTEGER UNIQUE ON CONFLICT IGNORE, tag TEXT)");
    assert_contains(&loads(&sandbox, "a", "id,tag\n1,a\n1,b\n"), "1 new, 1 ignored by the table");
}

/// A role of its own, which is dropped with this value.
struct Role<'a> {
    sandbox: &'a Sandbox,
    name: String,
}

impl<'a> Role<'a> {
    fn new(sandbox: &'a Sandbox) -> Self {
        let name = format!("etld_role_{:08x}", fastrand::u32(..));
        sandbox.query(&format!("CREATE ROLE {name} LOGIN"));
        Self { sandbox, name }
    }

    fn load_into(&self, table: &str, settings: &str) {
        let mut url = url::Url::parse(&self.sandbox.database.url()).unwrap();
        url.set_username(&self.name).unwrap();
        let step = config("inbox/*.csv", settings).replace("'t'", &format!("'{table}'"));
        self.sandbox.write("etld.toml", format!("database = '{url}'\n{step}"));
    }
}

impl Drop for Role<'_> {
    fn drop(&mut self) {
        self.sandbox.query(&format!("DROP OWNED BY {0} CASCADE; DROP ROLE {0}", self.name));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_role_with_only_its_own_schema_and_row_level_security_loads_in_every_mode() {
    let sandbox = inbox(Backend::Postgres, "");
    let role = Role::new(&sandbox);
    let database = sandbox.query("SELECT current_database()").remove(0);
    sandbox.query(&format!(
        "REVOKE CREATE ON SCHEMA public FROM PUBLIC; REVOKE TEMP ON DATABASE {database} FROM PUBLIC; CREATE SCHEMA mine AUTHORIZATION {0};
         CREATE TABLE mine.guarded (id bigint PRIMARY KEY, n bigint); GRANT ALL ON mine.guarded TO {0};
         ALTER TABLE mine.guarded ENABLE ROW LEVEL SECURITY; CREATE POLICY small ON mine.guarded USING (n < 100)",
        role.name
    ));
    for (table, settings) in [
        ("mine.t", "key = 'id'"),
        ("mine.guarded", ""),
        ("mine.guarded", "key = 'id'"),
        ("mine.guarded", "mode = 'replace'"),
    ] {
        role.load_into(table, settings);
        for id in 1..3 {
            loads(&sandbox, &id.to_string(), format!("id,n\n{id},{}\n", table.len() + settings.len()));
        }
        assert_eq!(sandbox.run().status, "no_data");
        assert_eq!(
            sandbox.query(&format!("SELECT count(*), min(n) FROM {table}")),
            [format!("2|{}", table.len() + settings.len())]
        );
        std::fs::remove_dir_all(sandbox.path("inbox")).unwrap();
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_missing_schema_is_made_and_a_published_table_is_replaced() {
    let sandbox = Sandbox::on(Backend::Postgres, &config("inbox/*.csv", "mode = 'replace'").replace("'t'", "'raw.t'"));
    loads(&sandbox, "a", "n\n1\n");
    sandbox.query("CREATE PUBLICATION everything FOR TABLE raw.t");
    loads(&sandbox, "a", "n\n2\n");
    assert_eq!(sandbox.query("SELECT n FROM raw.t"), ["2"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn ids_go_into_numbered_columns_and_the_sequence_moves_past_them() {
    for kind in ["serial", "integer GENERATED ALWAYS AS IDENTITY"] {
        for settings in ["", "key = 'id'", "key = 'name'", "mode = 'replace'"] {
            let sandbox = inbox(Backend::Postgres, settings);
            sandbox.query(&format!("CREATE TABLE t (id {kind} PRIMARY KEY, name text, n int)"));
            loads(&sandbox, "a", "id,name,n\n1,a,1\n");
            loads(
                &sandbox,
                "b",
                if settings.contains("key") { "id,name,n\n1,a,2\n7,b,1\n" } else { "id,name,n\n7,b,1\n" },
            );
            assert_eq!(sandbox.query("INSERT INTO t (name) VALUES ('c') RETURNING id"), ["8"]);
            if settings == "key = 'name'" && kind != "serial" {
                assert_contains(&fails(&sandbox, "c", "id,name,n\n9,a,2\n"), "GENERATED ALWAYS");
            }
        }
    }
}
