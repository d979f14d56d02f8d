//! A kind of step that a user writes in Rust can do what a built-in one does.

use crate::support::config::{daily, step};
use crate::support::{Backend, Sandbox, assert_contains};

/// A project whose one step is the `deposit` of `tests/faulty.rs`.
fn depositing(backend: Backend, keys: &str) -> Sandbox {
    let sandbox = Sandbox::on(backend, &daily(&step("pay", "deposit", keys))).with_faulty_steps();
    sandbox.query("CREATE TABLE deposits (account TEXT, amount BIGINT)");
    sandbox
}

#[test]
fn a_mistake_in_a_nested_key_gets_its_line_and_a_suggestion() {
    let cases = [
        ("to = { acount = 'ana' }", "etld.toml:6: unknown key `acount`; did you mean `account`?"),
        ("to = { account = 'ana', bank = 'b' }", "etld.toml:6: unknown key `bank`; use one of: account"),
        (
            "[[pipeline.step.payment]]\nname = 'rent'\namount = '5'",
            "etld.toml:8: amount: \"5\" does not fit; write a number, without quotes",
        ),
    ];
    for (keys, error) in cases {
        depositing(Backend::Sqlite, keys).etld(&["validate"]).expect_code(2).expect_stderr(error);
    }
}

#[test]
fn two_writes_of_one_name_fail_the_step_instead_of_losing_the_second() {
    let sandbox =
        depositing(Backend::Sqlite, "payment = [{ name = 'rent', amount = 5 }, { name = 'rent', amount = 7 }]");
    assert_contains(sandbox.run().step("pay").message(), "two writes called \"rent\"");
}

on_both_databases! {
    fn a_step_killed_between_its_writes_repeats_none_and_the_next_run_makes_both_again(backend) {
        let keys = "retries = 1\nretry_delay = '1ms'\nto = { account = 'ana' }\n\
                    payment = [{ name = 'rent', amount = 5 }, { name = 'tip', amount = 7 }]";
        let sandbox = depositing(backend, keys);
        sandbox.run();
        // The run is claimed, the step is started, and the third commit is the step's first write.
        let after_first_write = if backend == Backend::Postgres { 8 } else { 6 };
        let crash = format!("{after_first_write}:{}", sandbox.path("points").display());
        let sandbox = sandbox.with_env("ETLD_TEST_CRASH", crash);

        let run = sandbox.etld(&["run", "--json"]).expect_stderr("an earlier attempt committed this").run();

        assert_eq!((run.step("pay").attempts, run.step("pay").rows), (2, Some(2)));
        assert_eq!(sandbox.query("SELECT * FROM deposits ORDER BY amount"), ["ana|5", "ana|5", "ana|7", "ana|7"]);
    }

    fn a_write_that_fails_is_rolled_back_and_resume_goes_on_from_it(backend) {
        let payments = |tip| format!("payment = [{{ name = 'rent', amount = 5 }}, {{ name = 'tip', amount = {tip} }}]");
        let sandbox = depositing(backend, &payments(-1));
        assert_eq!(sandbox.run().step("pay").message(), "tip is negative");
        assert_eq!(sandbox.query("SELECT amount FROM deposits"), ["5"]);

        sandbox.write_config(&daily(&step("pay", "deposit", &payments(1))));
        sandbox.etld(&["resume"]).expect_code(0);
        assert_eq!(sandbox.query("SELECT amount FROM deposits ORDER BY amount"), ["1", "5"]);
    }
}
