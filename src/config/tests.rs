use super::*;
use std::fs;
use std::time::Duration;
use tempfile::TempDir;

const TOP: &str = "data_dir = \"data\"\nlisten = \"127.0.0.1:0\"\n";
/// With `TOP`, five lines.
const SOURCE: &str = "[sources.billing]\nprovider = \"stripe\"\nsecrets = [\"hunter2\"]\n";

fn load_beside(text: impl AsRef<[u8]>, key: &[u8]) -> (TempDir, Result<Config, ConfigError>) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("a.key"), key).unwrap();
    fs::write(folder.path().join("hooklog.toml"), text).unwrap();
    let config = Config::load(Some(&folder.path().join("hooklog.toml")));
    (folder, config)
}

fn load(text: impl AsRef<[u8]>) -> Result<Config, ConfigError> {
    load_beside(text, b"").1
}

fn with_secrets(secrets: &str) -> String {
    format!("{TOP}[sources.billing]\nprovider = \"stripe\"\nsecrets = {secrets}\n")
}

/// Reads one secret, with `key` in the file `a.key`.
fn secret(form: &str, key: &[u8]) -> Result<crate::provider::Secret, ConfigError> {
    let (folder, _) = load_beside(format!("secret = {form}"), key);
    let document = Document::open(Some(&folder.path().join("hooklog.toml")))?;
    let root = document.parse()?;
    Value::root(&document, &root).table(&["secret"])?.require("secret", "")?.secret(1)
}

#[track_caller]
fn assert_refused(text: &str, line: usize, words: &str) {
    let message = load(text).unwrap_err().to_string();
    assert!(message.contains(&format!("hooklog.toml:{line}: ")) && message.contains(words), "{message}");
    assert!(!message.contains("hunter2"), "{message}");
}

#[test]
fn defaults_apply_and_paths_start_from_the_file() {
    let (folder, config) = load_beside(format!("{TOP}{SOURCE}"), b"");
    let config = config.unwrap();
    assert_eq!(config.data_dir, folder.path().join("data"));
    assert_eq!((config.segment_bytes, config.limits), (256 << 20, Limits::default()));
    let source = config.source("billing").unwrap();
    assert_eq!(source.paths, ["/hooks/billing"]);
    assert_eq!((source.dedup_ttl.as_secs(), source.max_body), (35 * 86_400, 25 << 20));
}

#[test]
fn every_key_is_read() {
    let config = load(
        r#"
        data_dir = "/var/lib/hooklog"
        listen = ["localhost:80", "[::1]:81"]
        shards = 3
        segment_size = "64KiB"
        [limits]
        connections = 1_000
        buffered = 1048576
        header_timeout = "1s"
        body_timeout = "2 S"
        idle_timeout = "3m"
        send_timeout = "1h 30m"
        commit_timeout = "500ms"
        id_filter = "1GiB"
        [sources.zeta]
        provider = "GitHub"
        secrets = ["a", { env = "PATH", until = 2020-01-01 }]
        paths = ["/", "/old/hook/"]
        dedup_ttl = "7d"
        max_body = "1 mb"
        [sources.alpha]
        provider = "slack"
        secrets = "b"
        "#,
    )
    .unwrap();
    assert_eq!(config.listen, ["127.0.0.1:80".parse().unwrap(), "[::1]:81".parse().unwrap()]);
    assert_eq!((config.shards, config.segment_bytes), (3, 65_536));
    let limits = Limits {
        connections: 1000,
        buffered_bytes: 1 << 20,
        id_filter_bytes: 1 << 30,
        header_timeout: Duration::from_secs(1),
        body_timeout: Duration::from_secs(2),
        idle_timeout: Duration::from_secs(180),
        send_timeout: Duration::from_secs(5400),
        commit_timeout: Duration::from_millis(500),
    };
    assert_eq!(config.limits, limits);
    let zeta = &config.sources[0];
    assert_eq!((zeta.verifier.provider(), zeta.dedup_ttl.as_secs(), zeta.max_body), ("github", 604_800, 1_000_000));
    assert_eq!(zeta.paths, ["/", "/old/hook"]);
    assert_eq!(zeta.verifier.secret_labels(), ["literal:1", "env:PATH"]);
    for words in ["`env:PATH` is past its `until`", "sources.alpha: `max_body` is above"] {
        assert!(config.warnings.iter().any(|warning| warning.contains(words)), "{:?}", config.warnings);
    }
}

#[test]
fn a_bad_setting_names_its_line_and_remedy() {
    for (line, words) in [
        ("dedup_tll = \"1d\"", "did you mean `dedup_ttl`?"),
        ("shards = 2", "move it above the first [section]"),
        ("colour = \"hunter2\"", "use one of provider, secrets"),
        ("dedup_ttl = 35", "with its unit"),
        ("dedup_ttl = \"hunter2\"", "with its unit"),
        ("tolerance = \"5M\"", "minutes or months"),
        ("tolerance = \"0s\"", "from 1s"),
        ("max_body = \"257MiB\"", "to 256.0 MiB"),
        ("paths = []", "at least one"),
        ("paths = [\"hunter2\"]", "path alone"),
        ("paths = [\"/a?token=hunter2\"]", "path alone"),
        ("paths = [\"/healthz/\"]", "health check"),
        ("paths = [\"/a\", \"/a/\"]", "already leads to `billing`"),
        ("signed_url = \"hunter2\"", "https://"),
        ("provider = \"hunter2\"", "duplicate key"),
        ("[sources.\"a b\"]", "letters, digits"),
        ("[sources.other]", "`provider` is missing"),
        ("[limit]", "did you mean `limits`?"),
    ] {
        assert_refused(&format!("{TOP}{SOURCE}{line}\n"), 6, words);
    }
    let clash = "[sources.shop]\nprovider = \"shopify\"\nsecrets = [\"s\"]\npaths = [\n\"/hooks/billing/\"]";
    assert_refused(&format!("{TOP}{SOURCE}{clash}"), 10, "already leads to `billing`");
    assert_refused(&format!("{TOP}{}", SOURCE.replace("stripe", "stirpe")), 4, "did you mean `stripe`?");
    assert_refused(&format!("{TOP}shards = 0\n{SOURCE}"), 3, "from 1 to");
    assert_refused(&format!("{TOP}segment_size = \"1KiB\"\n{SOURCE}"), 3, "from 64.0 KiB");
    assert_refused(&format!("{}{SOURCE}", TOP.replace("127.0.0.1:0", "8080")), 2, "IP address and a port");
    assert_refused(&format!("{}{SOURCE}", TOP.replace("\"data\"", "\"~/data\"")), 1, "not expanded");
    assert_refused(TOP, 1, "`sources` is missing");
}

#[test]
fn a_bad_secret_is_refused_and_never_shown() {
    for (secrets, words) in [
        ("[hunter2]", "not valid TOML"),
        ("[\"hunter2]", "not valid TOML"),
        ("[\"hunter2\\q\"]", "not valid TOML"),
        ("[[\"hunter2\"]]", "expected text"),
        ("[]", "at least one"),
        ("[\" \"]", "is empty"),
        ("[\"${hunter2}\"]", "write { env"),
        ("[{ file = \"a.key\" }]", "`a.key` is empty"),
        ("[{ file = \"b.key\" }]", "cannot read the file `b.key`"),
        ("[{ env = \"HOOKLOG_NOT_SET\" }]", "`HOOKLOG_NOT_SET` is not set"),
        ("[{ env = \"whsec_hunter2hunter2hunter2\" }]", "withheld"),
        ("[{ file = \"whsec_hunter2hunter2hunter2\" }]", "withheld"),
        ("[{ env = \"PATH\", value = \"hunter2\" }]", "exactly one"),
        ("[{ value = \"hunter2\", until = \"hunter2\" }]", "expected a date"),
        ("[{ value = \"hunter2\", until = 2027-02-01T12:00:00 }]", "with its zone"),
    ] {
        assert_refused(&with_secrets(secrets), 5, words);
    }
    assert!(!format!("{:?}", load(format!("{TOP}{SOURCE}"))).contains("hunter2"));
}

#[test]
fn a_secret_file_is_read_however_it_was_saved() {
    let read = |key: &[u8]| secret("{ file = \"a.key\" }", key).map_err(|error| error.to_string());
    for key in ["s e", "s e\n", "s e\r\n", "\u{feff}s e\r\n\r\n", "  s e\u{a0}\n"] {
        assert_eq!(read(key.as_bytes()).unwrap().text, "s e");
    }
    assert!(read(b"old\nnew\n").unwrap_err().contains("several lines"));
    assert!(read(b"\xff\xfes\0e\0").unwrap_err().contains("as UTF-8"));
    assert!(read(b"s\0e\0").unwrap_err().contains("as UTF-8"));
    assert_eq!(secret("\" s \"", b"").unwrap().text, " s ");
}

#[test]
fn a_date_includes_its_whole_day() {
    let until = |time: &str| secret(&format!("{{ value = \"s\", until = {time} }}"), b"").unwrap().until;
    for time in ["2023-11-14", "\"2023-11-14\"", "2023-11-15T00:00:00Z", "2023-11-15 01:00:00+01:00"] {
        assert_eq!(until(time), Some(1_700_006_400), "{time}");
    }
}

#[test]
fn a_config_saved_on_windows_keeps_its_meaning_and_its_lines() {
    let saved = |text: String| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(load(saved(format!("{TOP}{SOURCE}"))).unwrap().sources[0].name, "billing");
    assert_refused(&saved(format!("{TOP}{SOURCE}nope = 1\n")), 6, "unknown key `nope`");
}

#[test]
fn the_data_folder_is_found_without_the_secrets() {
    let (folder, config) = load_beside(with_secrets("[{ env = \"HOOKLOG_NOT_SET\" }]"), b"");
    assert!(config.is_err());
    assert_eq!(data_dir(Some(&folder.path().join("hooklog.toml"))).unwrap(), folder.path().join("data"));
}

#[test]
fn from_four_cores_up_one_has_no_shard() {
    assert_eq!([1, 2, 3, 4, 8].map(shards_for), [1, 2, 3, 3, 7]);
}
