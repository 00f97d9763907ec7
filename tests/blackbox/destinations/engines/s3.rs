//! MinIO as an S3 server, and rclone and DuckDB as its readers, as scripts/install-s3 installs them.

use super::free_port;
use crate::pki::Authority;
use crate::support::*;
use std::net::SocketAddr;
use std::process::Command;

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/.deps/s3/bin");
pub const ACCESS_KEY_ID: &str = "tester";
pub const SECRET_ACCESS_KEY: &str = "hunter2hunter2";

/// It has the bucket `payments`.
pub struct S3 {
    pub process: Process,
    pub port: u16,
    site: Site,
}

impl S3 {
    pub fn start() -> Self {
        Self::start_with(None)
    }

    /// With an authority it takes only TLS, as `localhost`.
    pub fn start_with(authority: Option<&Authority>) -> Self {
        let site = Site::empty();
        if let Some(identity) = authority.map(|authority| authority.issue("localhost")) {
            std::fs::create_dir(site.path("certs")).unwrap();
            site.write("certs/public.crt", identity.cert);
            site.write("certs/private.key", identity.key);
        }
        let port = free_port();
        std::fs::create_dir_all(site.path("data/payments")).unwrap();
        let mut command = Command::new(format!("{PROGRAMS}/minio"));
        command.args(["server", "data", "--certs-dir", "certs", "--address", &format!("127.0.0.1:{port}")]);
        command.current_dir(site.path("")).env_clear().env("HOME", site.path(""));
        command.envs([("MINIO_ROOT_USER", ACCESS_KEY_ID), ("MINIO_ROOT_PASSWORD", SECRET_ACCESS_KEY)]);
        let process = Process::spawn(command.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]));
        let health = || {
            Connection::open(SocketAddr::from(([127, 0, 0, 1], port)))?.try_send(&Request::get("/minio/health/cluster"))
        };
        // Over TLS it can only refuse this request, and a destination retries until it is ready.
        wait_until("MinIO is up", || health().is_ok_and(|reply| reply.status == 200 || authority.is_some()));
        Self { process, port, site }
    }

    /// The keys of a destination's section that lead here, without a login.
    pub fn endpoint(&self) -> String {
        format!("endpoint = \"http://127.0.0.1:{}\"\n", self.port)
    }

    /// The rows of a query in DuckDB, each as a JSON object. It runs in a fresh copy of the bucket.
    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<Value> {
        let copy = Site::empty();
        let run = |program: &str, arguments: &[&str]| {
            let mut command = Command::new(format!("{PROGRAMS}/{program}"));
            Process::run(command.args(arguments).current_dir(copy.path("")).env_clear().env("HOME", self.site.path("")))
        };
        let login = format!("access_key_id={ACCESS_KEY_ID},secret_access_key={SECRET_ACCESS_KEY}");
        let bucket = format!(":s3,provider=Minio,endpoint='http://127.0.0.1:{}',{login}:payments", self.port);
        run("rclone", &["copy", &bucket, "."]).success();
        run(
            "duckdb",
            &[
                "-c",
                &format!("COPY ({}) TO '{}'", sql.trim().trim_end_matches(';'), self.site.path("rows.json").display()),
            ],
        )
        .success();
        self.site.read("rows.json").lines().map(|row| serde_json::from_str(row).unwrap()).collect()
    }
}
