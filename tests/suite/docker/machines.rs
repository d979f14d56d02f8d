//! The image and the compose file, on machines that are set up differently from this one.

use super::*;
use crate::support::http::{Reply, Server};

#[test]
#[ignore = "needs Docker"]
fn a_variable_reaches_the_container_from_the_named_env_file_or_else_from_dot_env() {
    let checkout = Checkout::copy();
    let dot_env = "ETLD_ENV_FILE=prod.env\nTELEGRAM_CHAT_ID=dev-chat\nTELEGRAM_TOPIC_ID=a-topic\n\
                   ALL_PROXY=any-proxy\nHTTPS_PROXY=https-proxy\nNO_PROXY=no-proxy\n";
    checkout.write(".env", dot_env);
    checkout.write("prod.env", "TELEGRAM_BOT_TOKEN=prod-token\nTELEGRAM_CHAT_ID=prod-chat\n");
    let config = checkout.compose(&["config"]).stdout;
    let passed = [
        "TELEGRAM_BOT_TOKEN: prod-token",
        "TELEGRAM_CHAT_ID: prod-chat",
        "TELEGRAM_TOPIC_ID: a-topic",
        "ALL_PROXY: any-proxy",
        "HTTPS_PROXY: https-proxy",
        "NO_PROXY: no-proxy",
    ];
    for variable in passed {
        assert_contains(&config, variable);
    }
}

#[test]
#[ignore = "needs Docker"]
fn the_static_binary_resolves_names_without_the_modules_of_nsswitch_conf() {
    let checkout = Checkout::built();
    // Stands in for the module of another glibc, which kills a static binary that loads it.
    checkout.write("nss/module.c", "__attribute__((constructor)) static void load(void) { __builtin_trap(); }");
    let compile = ["-shared", "-fPIC", "-nostdlib", "-o", "libnss_myhostname.so.2", "module.c"];
    execute(Command::new("cc").args(compile).current_dir(checkout.path("nss"))).expect_code(0);
    checkout.write("nss/nsswitch.conf", "hosts: myhostname files mdns4_minimal [NOTFOUND=return] resolve dns\n");

    let server = Server::start(|_| Reply::text(200, "id,n\n1,2\n"));
    let url = format!("{}/a.csv", server.url().replace("127.0.0.1", "localhost"));
    let mount =
        |file: &str, folder: &str| format!("--volume={}:{folder}/{file}:ro", checkout.path("nss").join(file).display());
    let mounts = [mount("nsswitch.conf", "/etc"), mount("libnss_myhostname.so.2", "/usr/lib")];
    let load = ["load", &url, "--into", "a", "--database", "sqlite:/data/a.db"];
    docker(&[&["run", "--rm", "--network=host", &mounts[0], &mounts[1], IMAGE], &load[..]].concat());
    assert!(!server.requests().is_empty());
}

#[test]
#[ignore = "needs Docker"]
fn the_demo_runs_and_reports_in_16_mb() {
    let (checkout, telegram) = (Checkout::built(), Telegram::start());
    // The tests' unoptimised binary is several times the size of a release, and its code alone would not fit.
    // Run from a tmpfs, its pages count against the host, and the limit holds all that etld allocates or reads.
    let tmpfs = TempDir::new_in("/dev/shm").unwrap();
    let binary = tmpfs.path().join("etld").display().to_string();
    let stopped = docker(&["create", IMAGE]).stdout;
    docker(&["cp", &format!("{}:/usr/local/bin/etld", stopped.trim()), &binary]);
    docker(&["rm", stopped.trim()]);
    checkout.set_service(&format!("mem_limit: 16m, memswap_limit: 16m, volumes: ['{binary}:/usr/local/bin/etld:ro']"));
    checkout.configure(&telegram, "");
    let container = &checkout.up();
    assert_contains(telegram.wait_for_message("Movers (invented prices)").first_line(), "✅ demo");
    assert_eq!(inspect(container, "{{.HostConfig.Memory}} {{.HostConfig.MemorySwap}}"), "16777216 16777216");
    assert_eq!(inspect(container, "{{.State.OOMKilled}} {{.RestartCount}}"), "false 0");
    assert_eq!(telegram.messages().len(), 1, "{}", telegram.transcript());
}
