//! Three replicas and PostgreSQL from the shipped compose files, on a network that leads nowhere else.
//!
//! No image is built. Each container is the base image with this machine's `/usr` mounted over its
//! own, which supplies PostgreSQL and the libraries that the binary under test was linked with.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::json;

use crate::docker::{BASE_IMAGE, Checkout, docker, execute, inspect, log_of};
use crate::support::database::postgres_rows;
use crate::support::telegram::Telegram;
use crate::support::{tail, wait_for, wait_until};

const PASSWORD: &str = "invented0password";

/// What the official image does with its variables, but with MD5: SCRAM is slow in a debug build.
/// Compose reads `$$` as `$`.
const START_POSTGRES: &str = r#"
    export PGDATA=/var/lib/postgresql/data
    as_nobody="setpriv --reuid=nobody --regid=nogroup --clear-groups"
    if [[ ! -e $$PGDATA/PG_VERSION ]]; then
        chown nobody "$$PGDATA"
        echo "$$POSTGRES_PASSWORD" > /tmp/password
        $$as_nobody initdb --no-sync --encoding=UTF8 --auth=md5 -U "$$POSTGRES_USER" --pwfile=/tmp/password
        echo "host all all all md5" >> "$$PGDATA/pg_hba.conf"
        echo "CREATE DATABASE $$POSTGRES_DB" | $$as_nobody postgres --single -F postgres
    fi
    exec $$as_nobody postgres -F -h '*' -k /tmp"#;

pub struct Cluster {
    /// Container ids.
    pub replicas: Vec<String>,
    pub postgres: String,
    pub network: String,
    pub telegram: Telegram,
    postgres_address: String,
    checkout: Checkout,
}

impl Cluster {
    /// Runs `config`, or else the demo, on a database that `schema` has prepared.
    pub fn start(config: Option<&str>, schema: &str) -> Self {
        let checkout = Checkout::copy();
        checkout.write("stand-ins.yml", &stand_ins());
        checkout.write("marks/beats", "");
        fs::set_permissions(checkout.path("marks/beats"), fs::Permissions::from_mode(0o666)).unwrap();
        let mut env = format!(
            "COMPOSE_FILE=docker-compose.yml:docker/compose.postgres.yml:stand-ins.yml\nPOSTGRES_PASSWORD={PASSWORD}\n"
        );
        if let Some(config) = config {
            checkout.write("mine/etld.toml", config);
            env += "ETLD_PROJECT=./mine\n";
        }
        checkout.write(".env", &env);
        checkout.compose(&["up", "--detach", "postgres"]);
        let postgres = checkout.compose(&["ps", "-q", "postgres"]).stdout.trim().to_owned();
        let network = inspect(&postgres, "{{.HostConfig.NetworkMode}}");
        let gateway = inspect(&network, "{{(index .IPAM.Config 0).Gateway}}");
        let telegram = Telegram::start_on(gateway.parse().unwrap());
        checkout.configure(&telegram, &env);

        let postgres_address = address_of(&postgres);
        let mut cluster = Self { replicas: Vec::new(), postgres, network, telegram, postgres_address, checkout };
        cluster.query(schema);
        cluster.checkout.compose(&["up", "--detach", "--no-build", "--scale", "etld=3"]);
        cluster.replicas = cluster.checkout.compose(&["ps", "-q", "etld"]).stdout.lines().map(Into::into).collect();
        assert_eq!(cluster.replicas.len(), 3);
        cluster.wait_for_everyone();
        cluster
    }

    /// Waits for the server if it is starting.
    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<String> {
        let url = format!("postgres://etld:{PASSWORD}@{}/etld", self.postgres_address);
        postgres_rows(&url, sql).unwrap_or_else(|_| {
            wait_for("PostgreSQL", || postgres_rows(&url, "SELECT 1").ok());
            postgres_rows(&url, sql).unwrap()
        })
    }

    #[track_caller]
    pub fn number(&self, sql: &str) -> usize {
        self.query(sql)[0].parse().unwrap()
    }

    #[track_caller]
    pub fn wait_for_everyone(&self) {
        for replica in &self.replicas {
            wait_until("a replica to be healthy", || {
                execute(Command::new("docker").args(["exec", replica, "/etld", "health"])).code == 0
            });
        }
    }

    /// A file that the replicas see under `/marks`.
    pub fn read_mark(&self, name: &str) -> String {
        fs::read_to_string(self.checkout.path("marks").join(name)).unwrap()
    }

    pub fn set_mark(&self, name: &str) {
        self.checkout.write(&format!("marks/{name}"), "");
    }

    /// The replica with this host name or address.
    #[track_caller]
    pub fn replica(&self, name: &str) -> &str {
        let mut replicas = self.replicas.iter();
        replicas.find(|id| id.starts_with(name) || address_of(id) == name).expect("a replica")
    }

    pub fn count_messages(&self, part: &str) -> usize {
        self.telegram.messages().iter().filter(|message| message.text.contains(part)).count()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the chat\n{}", tail(&self.telegram.transcript()));
            self.replicas.iter().for_each(|id| eprintln!("--- replica {id}\n{}", tail(&log_of(id))));
        }
        // Compose cannot stop a paused container.
        execute(Command::new("docker").args(["rm", "--force", &self.postgres]).args(&self.replicas));
    }
}

pub fn address_of(container: &str) -> String {
    inspect(container, "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}")
}

pub fn etld(replica: &str, command: &str) -> String {
    docker(&["exec", replica, "/etld", command]).stdout
}

fn stand_ins() -> String {
    let initdb = glob::glob("/usr/lib/postgresql/*/bin/initdb").unwrap().flatten().last();
    let programs = initdb.expect("PostgreSQL's server should be installed").with_file_name("");
    let binary = format!("{}:/etld:ro", env!("CARGO_BIN_EXE_etld"));
    let etld = json!({
        "image": *BASE_IMAGE, "entrypoint": ["/etld"], "command": ["daemon"], "user": "10001:10001",
        "environment": ["ETLD_CONFIG=/project", "ETLD_DATA_DIR=/tmp"],
        // The binary and the demo's SQL stand in for what the shipped image holds.
        "volumes": ["/usr:/usr:ro", binary, "./examples/equities/sql:/equities/sql:ro", "./marks:/marks"],
        // The name of a stopped container is not to be asked for outside.
        "dns": "127.0.0.1",
    });
    let postgres = json!({
        "image": *BASE_IMAGE, "entrypoint": ["bash", "-ec", START_POSTGRES], "stop_signal": "SIGINT",
        "environment": [format!("PATH={}:/usr/bin", programs.display())],
        "volumes": ["/usr:/usr:ro"],
    });
    json!({"services": {"etld": etld, "postgres": postgres}, "networks": {"default": {"internal": true}}}).to_string()
}
