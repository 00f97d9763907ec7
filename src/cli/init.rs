//! `hooklog init`

use super::secret;
use crate::config::{DEFAULT_FILES, Source};
use crate::provider::{SETTINGS, Scheme};
use anyhow::{Context, bail, ensure};
use std::fmt::Write as _;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode;
use tempfile::NamedTempFile;
use url::{Host, Url};

const SYSTEM_DATA_DIR: &str = "/var/lib/hooklog";
const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";
const TOKEN_FILE: &str = "admin.token";

#[derive(clap::Args)]
pub struct Args {
    /// The sources, such as `stripe` or `billing=stripe`
    #[arg(value_name = "[NAME=]PROVIDER", default_value = "stripe", value_parser = parse_source)]
    sources: Vec<NewSource>,
    /// The address for plain HTTP
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Serve the admin API, metrics and console here, behind a new token
    #[arg(long, value_name = "ADDRESS")]
    admin: Option<SocketAddr>,
    /// Serve HTTPS on port 443 for this name, with a certificate from Let's Encrypt
    #[arg(long, value_name = "NAME", requires = "agree_to_terms", value_parser = parse_domain)]
    domain: Option<String>,
    /// Agree to Let's Encrypt's terms: https://letsencrypt.org/repository/
    #[arg(long, requires = "domain")]
    agree_to_terms: bool,
    /// The address by which providers reach this server through a proxy, such as https://pay.example.com
    #[arg(long, conflicts_with = "domain", value_parser = super::send::parse_url)]
    url: Option<Url>,
    /// The data folder [default: /var/lib/hooklog for a config under /etc, otherwise `data` beside it]
    #[arg(long, value_name = "FOLDER")]
    data_dir: Option<String>,
    /// Print nothing
    #[arg(long, short)]
    quiet: bool,
}

#[derive(Clone)]
struct NewSource {
    name: String,
    scheme: Scheme,
}

pub fn run(config: Option<&Path>, args: Args) -> anyhow::Result<ExitCode> {
    let file = std::path::absolute(config.unwrap_or(Path::new(DEFAULT_FILES[0])))?;
    ensure!(!file.exists(), "{} exists already: edit it, or name another with --config", file.display());
    for (index, NewSource { name, .. }) in args.sources.iter().enumerate() {
        if args.sources[..index].iter().any(|earlier| earlier.name == *name) {
            bail!("two sources are called `{name}`: give each its own name, as in NAME=PROVIDER");
        }
    }
    let text = args.config_text(&file)?;
    let folder = file.parent().context("--config must name a file")?;
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;

    let shared = args.sources.iter().filter(|source| source.scheme.has_shared_secret());
    let keys = shared.map(|source| (source.secret_file(), Some(&source.scheme)));
    let mut report = String::new();
    for (name, scheme) in keys.chain(args.admin.map(|_| (TOKEN_FILE.to_owned(), None))) {
        let path = folder.join(name);
        let random = secret::generate()?;
        let secret = scheme.map_or(random.clone(), |scheme| scheme.secret_from(&random));
        let verb = if create_private(&path, &(secret + "\n"))? { "wrote" } else { "kept " };
        writeln!(report, "{verb} {}", path.display())?;
    }
    // Last, so that an `init` that failed can simply be run again.
    ensure!(create_private(&file, &text)?, "{} exists already", file.display());
    if !args.quiet {
        writeln!(io::stdout(), "{report}wrote {}\n\n{}", file.display(), args.next_steps(config)?)?;
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn config_text(&self, file: &Path) -> anyhow::Result<String> {
        let data_dir = match &self.data_dir {
            Some(folder) => std::path::absolute(folder).context("--data-dir")?.to_string_lossy().into_owned(),
            None if file.starts_with("/etc") => SYSTEM_DATA_DIR.into(),
            None => "data".into(),
        };
        let mut text =
            String::from("# Relative paths start from this file's folder. After an edit: `hooklog check`.\n");
        writeln!(text, "data_dir = {}\nlisten = \"{}\"", toml::Value::from(data_dir), self.listen)?;
        if let Some(domain) = &self.domain {
            writeln!(text, "\n[tls]\nlisten = \"0.0.0.0:443\"\n\n[tls.acme]\ndomains = [\"{domain}\"]")?;
            writeln!(text, "directory = \"{LETS_ENCRYPT}\"\nagree_to_terms = true")?;
        }
        if let Some(address) = self.admin {
            writeln!(text, "\n[admin]\nlisten = \"{address}\"\ntoken = {{ file = \"{TOKEN_FILE}\" }}")?;
        }
        for source in &self.sources {
            writeln!(text, "\n[sources.{}]\nprovider = \"{}\"", source.name, source.scheme.name())?;
            if source.scheme.needs_secret() {
                writeln!(text, "secrets = [{{ file = \"{}\" }}]", source.secret_file())?;
            }
            for (key, _) in source.settings_to_fill() {
                writeln!(text, "# {key} = \"\"")?;
            }
            if source.scheme.signs_url() {
                writeln!(
                    text,
                    "signed_url = {}  # exactly as the provider has it",
                    toml::Value::from(self.url_of(source))
                )?;
            }
        }
        Ok(text)
    }

    fn url_of(&self, source: &NewSource) -> String {
        let base = match (&self.url, &self.domain) {
            (Some(url), _) => url.to_string(),
            (_, Some(domain)) => format!("https://{domain}"),
            _ => format!("http://{}", self.listen),
        };
        format!("{}/hooks/{}", base.trim_end_matches('/'), source.name)
    }

    fn next_steps(&self, config: Option<&Path>) -> anyhow::Result<String> {
        let mut text = String::new();
        for source in &self.sources {
            let provider = source.scheme.name();
            let file = source.secret_file();
            writeln!(text, "Give {provider} the URL {}", self.url_of(source))?;
            match (source.scheme.needs_secret(), source.scheme.has_shared_secret()) {
                (true, true) => writeln!(
                    text,
                    "  If it issues a secret, put that in {file}; if it asks for one, give it that file's."
                ),
                (true, false) => writeln!(text, "  Save its public key as {file}."),
                (false, _) => Ok(()),
            }?;
            for (key, meaning) in source.settings_to_fill() {
                writeln!(text, "  Set `{key}` to {meaning}.")?;
            }
        }
        let elsewhere = config.filter(|path| !DEFAULT_FILES.iter().any(|default| path == default));
        let option = elsewhere.map_or(Ok(String::new()), |path| {
            shlex::try_quote(&path.to_string_lossy()).map(|quoted| format!(" --config {quoted}"))
        })?;
        Ok(text + &format!("Then run `hooklog check{option}`, and start the server."))
    }
}

impl NewSource {
    /// The keys whose values only the operator knows, each with what it is.
    fn settings_to_fill(&self) -> Vec<(&'static str, &'static str)> {
        let is_needed = |(key, _): &(&str, &str)| self.scheme.needed_settings().any(|needed| needed == *key);
        let mut settings = Vec::from_iter(SETTINGS.into_iter().filter(is_needed));
        settings.extend(
            self.scheme
                .needs_verify_token()
                .then_some(("verify_token", "a token of your choice, and give it the same")),
        );
        settings.extend(
            self.scheme.needs_decryption_key().then_some(("decryption_keys", "the key with which it encrypts events")),
        );
        settings
    }

    fn secret_file(&self) -> String {
        format!("{}.{}", self.name, if self.scheme.has_shared_secret() { "key" } else { "pem" })
    }
}

fn parse_source(text: &str) -> Result<NewSource, String> {
    let (name, provider) = text.split_once('=').map_or((None, text), |(name, provider)| (Some(name), provider));
    let scheme = Source::preset(provider)?;
    let name = name.unwrap_or(scheme.name()).to_owned();
    Source::check_name(&name).map(|()| NewSource { name, scheme })
}

fn parse_domain(text: &str) -> Result<String, &'static str> {
    match Host::parse(text) {
        Ok(Host::Domain(name)) if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte)) => {
            Ok(name)
        }
        _ => Err("give a host's name, such as hooks.example.com"),
    }
}

/// False if the file exists. Only its owner can read it, and its group in a set-group-ID folder such as /etc/hooklog.
fn create_private(path: &Path, text: &str) -> anyhow::Result<bool> {
    let create = || {
        let folder = path.with_file_name("");
        let mut draft = NamedTempFile::new_in(&folder)?;
        draft.write_all(text.as_bytes())?;
        if folder.metadata()?.permissions().mode() & libc::S_ISGID != 0 {
            draft.as_file().set_permissions(Permissions::from_mode(0o640))?;
        }
        draft.as_file().sync_all()?;
        draft.persist_noclobber(path).map_err(|failed| failed.error)
    };
    match create() {
        Ok(_) => Ok(true),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        Err(error) => bail!("cannot write {}: {}", path.display(), error.kind()),
    }
}
