//! URLs, certificates and logins.

use super::*;
use crate::pki::Authority;

/// The certificates of PostgreSQL's manual: a self-signed one, which is also the root of two others. Each has its name
/// only in its subject.
fn make_certificates(site: &Site) {
    let openssl = |line: &str| Process::run(Command::new("openssl").args(line.split(' ')).current_dir(site.path("")));
    openssl("req -new -x509 -days 365 -nodes -text -out root.crt -keyout root.key -subj /CN=localhost").success();
    for (stem, name) in [("server", "db.example.com"), ("client", "postgres")] {
        openssl(&format!("req -new -nodes -text -out {stem}.csr -keyout {stem}.key -subj /CN={name}")).success();
        let by_root = "-CA root.crt -CAkey root.key -CAcreateserial";
        openssl(&format!("x509 -req -in {stem}.csr -text -days 365 {by_root} -out {stem}.crt")).success();
    }
    site.write("other.crt", Authority::new("theirs").pem());
}

/// Expects `psql` and hooklog both to connect, or both to fail, hooklog with the words of `refusal`.
#[track_caller]
fn assert_like_psql(site: &Site, url: &str, refusal: Option<&str>) {
    let psql = Process::run(Command::new("psql").args([url, "-Xwc", "SELECT 1"]).current_dir(site.path("")));
    assert_eq!(psql.status.success(), refusal.is_none(), "{url}: {}", psql.stderr);
    site.configure(&(source("billing", "stripe") + &destination("inbox", url)));
    let check = site.run(&["check"]);
    assert_contains(check.stdout + &check.stderr, refusal.unwrap_or("inbox: connected"));
}

#[test]
fn certificates_are_taken_and_refused_as_psql_does() {
    let site = Site::empty();
    make_certificates(&site);
    let start = |stem: &str, method: &str| {
        let [cert, key, root] =
            [&format!("{stem}.crt"), &format!("{stem}.key"), "root.crt"].map(|name| site.read(name));
        let access = format!("local all all trust\nhostssl all all 127.0.0.1/32 {method}\n");
        let files = [("server.crt", &*cert), ("server.key", &key), ("root.crt", &root), ("pg_hba.conf", &access)];
        Postgres::start_with(&files, "ssl = on\nssl_ca_file = 'root.crt'\n")
    };
    let self_signed = start("root", "trust");
    let url = format!("postgres://postgres@localhost:{}/postgres?sslmode=verify-full", self_signed.port);
    assert_like_psql(&site, &format!("{url}&sslrootcert=root.crt"), None);
    assert_like_psql(&site, &format!("{url}&sslrootcert=other.crt"), Some("give its authority as `ca`"));

    let issued = start("server", "cert");
    let url = format!("{}?sslrootcert=root.crt&sslcert=client.crt&sslkey=client.key", issued.url());
    for (more, refusal) in [
        ("sslmode=verify-ca", None),
        ("sslmode=verify-ca&sslrootcert=other.crt", Some("its certificate is refused")),
        ("sslmode=verify-full", Some("or sslmode=verify-ca")),
        ("sslmode=verify-full&host=db.example.com&hostaddr=127.0.0.1", None),
        ("sslmode=disable", Some("no pg_hba.conf entry")),
    ] {
        assert_like_psql(&site, &format!("{url}&{more}"), refusal);
    }
}

#[test]
fn the_common_parameters_are_taken_as_psql_does() {
    let postgres = Postgres::start();
    postgres.query("CREATE ROLE \"me@server\" LOGIN SUPERUSER; CREATE SCHEMA hooks");
    let site = Site::empty();
    let Postgres { port, .. } = &postgres;
    for url in [
        format!("postgresql:///postgres?host={}&port={port}&user=postgres&sslmode=require", postgres.socket_folder()),
        format!("postgres://postgres@{}:{port}", postgres.socket_folder().replace('/', "%2F")),
        format!("postgres://127.0.0.1/postgres?port={port}&user=me@server&password=it's"),
        format!("postgres://postgres@[::1]:{},localhost:{port}/?target_session_attrs=primary", free_port()),
        format!("{}?sslmode=allow&gssencmode=disable&client_encoding=utf8&keepalives_count=3", postgres.url()),
        format!("{}?fallback_application_name=app&options=-c%20search_path%3Dhooks&connect_timeout=9", postgres.url()),
    ] {
        assert_like_psql(&site, &url, None);
    }
    let server = Server::start_in(site);
    post(&server, ["evt"]);
    settle(&server, "inbox");
    assert_eq!(postgres.query("SELECT id FROM hooks.hooklog_inbox"), ["evt"]);
}

#[test]
fn tls_is_verified_and_a_password_and_a_client_certificate_log_in_a_role_that_may_only_write() {
    let authority = Authority::new("ours");
    let stranger = Authority::new("theirs");
    let own = authority.issue("localhost");
    let access = "local all all trust\nhostssl all all 127.0.0.1/32 scram-sha-256 clientcert=verify-ca\n";
    let files =
        [("server.crt", &*own.cert), ("server.key", &own.key), ("ca.crt", &authority.pem()), ("pg_hba.conf", access)];
    let postgres = Postgres::start_with(&files, "ssl = on\nssl_ca_file = 'ca.crt'\n");
    postgres.query(TABLES);
    postgres.query(
        "CREATE ROLE writer LOGIN PASSWORD 'hunter2 #?';
         GRANT INSERT, SELECT (key) ON hooklog_inbox TO writer;
         GRANT INSERT, SELECT, UPDATE ON hooklog_inbox_cursors TO writer",
    );
    let to = |name, ca: &str, password: &str| {
        destination(name, &format!("postgresql://writer@localhost:{}/postgres?sslmode=verify-full", postgres.port))
            + &format!("ca = \"{ca}\"\ncert = \"me.crt\"\nkey = \"me.key\"\npassword = {password}\n")
    };
    let from_file = "{ file = \"password\" }";
    let sections = [
        to("inbox", "ca.crt", from_file),
        to("distrust", "other.crt", from_file),
        to("guess", "ca.crt", "\"hunter3\""),
    ];
    let site = authority.site(&(source("billing", "stripe") + &sections.concat()));
    site.write("other.crt", stranger.pem());
    site.write("password", "\u{feff}hunter2 #?\r\n");
    authority.issue("hooklog").save(&site, "me");
    let server = Server::start_in(site);
    post(&server, ["evt"]);
    settle(&server, "inbox");
    assert_eq!(postgres.query("SELECT id FROM hooklog_inbox"), ["evt"]);
    for (name, cause) in [("distrust", "its certificate is refused"), ("guess", "password authentication failed")] {
        assert_contains(wait_for_state(&server, name, "state", "down").to_string(), cause);
    }
    assert!(!(server.status().to_string() + &server.process.stderr()).contains("hunter"));
}
