//! From nothing to a running project, with only the image.

use super::*;
use crate::support::http::{Reply, Server};

/// A folder that `init` has filled through `docker run`. `service` is added to its compose file.
fn project(template: &str, service: &str) -> Checkout {
    let project = Checkout(TempDir::with_prefix(format!("etld-test-{:x}-", fastrand::u32(..))).unwrap());
    let user = format!("{}:{}", nix::unistd::getuid(), nix::unistd::getgid());
    let mount = format!("{}:/project", project.0.path().display());
    docker(&["run", "--rm", "--user", &user, "-v", &mount, IMAGE, "init", "--template", template]);
    project.write("docker-compose.override.yml", &format!("services: {{ etld: {{ {service}, network_mode: host }} }}"));
    project
}

#[test]
#[ignore = "needs Docker"]
fn init_through_docker_run_writes_projects_that_compose_builds_and_runs() {
    drop(Checkout::built());
    execute(Command::new("docker").args(["run", "--rm", IMAGE, "init"])).expect_code(1).expect_stderr("--user");

    let telegram = Telegram::start();
    let server = Server::start(|_| Reply::json(200, &serde_json::json!([{"id": 1}, {"id": 2}])));
    let api = project("api", &format!("image: {IMAGE}"));
    api.configure(&telegram, &format!("API_URL={}/orders", server.url()));
    api.up();
    assert_contains(&telegram.wait_for_message("✅ daily").text, "2 rows");

    let telegram = Telegram::start();
    let script = project("script", "image: etld-test-script");
    script.configure(&telegram, "");
    let source = format!("ETLD_IMAGE={IMAGE}");
    let mut build = vec!["build", "--build-arg", &source];
    if !has_registry() {
        build.extend(["--build-arg", "BASE_IMAGE=etld-stand-in-base"]);
    }
    script.compose(&build);
    let container = &script.up();
    // The stand-in has no Python, so there it is the failure that must be reported.
    telegram.wait_for_message(if has_registry() { "GB free" } else { "python3: command not found" });
    assert_contains(&docker(&["exec", container, "cat", "/proc/1/status"]).stdout, "Uid:\t10001\t");
}
