//! Tries the known causes, alone and then in pairs, within a budget of work.

use super::guess::{Guess, Trial};
use super::{Case, Cause, Finding, body, entries, keys, signature, signed};
use crate::http::Request;
use crate::provider::attempt::Attempt;
use crate::provider::keyring::TimedKey;
use crate::provider::signatures::Signatures;
use crate::provider::{Found, Reason, Scheme, Secret, Variant, preset, preset_names};
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

// Work is counted in bytes hashed. These are what other work is worth in that unit.
const TRIAL_WORK: usize = 1 << 10;
const PUBLIC_KEY_WORK: usize = 64 << 10;
const CHAIN_WORK: usize = 4 << 20;
const PARSING_WORK_PER_BYTE: usize = 8;

/// A server rewrites no larger body than this, which bounds the memory of a diagnosis.
const MAX_REWRITTEN_BYTES: usize = 1 << 20;

static PRESETS: LazyLock<Vec<Scheme>> = LazyLock::new(|| preset_names().filter_map(preset).collect());

/// How hard to look. No request can make a search pass its budget by more than one trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// Single causes only, within the work of hashing 8 MiB: for going through many requests.
    Quick,
    /// Pairs too, within 128 MiB: for one request, in a server.
    Normal,
    /// Pairs too, within 2 GiB and 256 passes over the body: for one request, in a command.
    Full,
}

/// A trial with no guess in it.
struct Start {
    trial: Trial,
    result: Result<usize, Reason>,
    /// Present if the scheme is not the source's own.
    wrong_provider: Option<Finding>,
}

pub struct Search<'a> {
    case: &'a Case<'a>,
    /// One for each of the source's variants, so never empty.
    own: Rc<[Start]>,
    fetched: Vec<Arc<TimedKey>>,
    scratch: Found,
    max_causes: usize,
    max_rewritten_bytes: usize,
    work_left: usize,
    pub is_cut_short: bool,
}

impl<'a> Search<'a> {
    pub fn new(case: &'a Case<'a>, effort: Effort) -> Self {
        let verifier = case.verifier;
        let (max_causes, work_left) = match effort {
            Effort::Quick => (1, 8 << 20),
            Effort::Normal => (2, 128 << 20),
            Effort::Full => (2, (2 << 30) + 256 * case.request.body.len()),
        };
        let max_rewritten_bytes = if effort == Effort::Full { usize::MAX } else { MAX_REWRITTEN_BYTES };
        let known = verifier.fetched.as_ref();
        let fetched =
            known.and_then(|known| known.keys_for(verifier.keyring.scheme.common(), &case.request, case.now_ms).ok());
        let fetched = fetched.unwrap_or_default();
        let (own, scratch, is_cut_short) = Default::default();
        let mut search = Self { case, own, fetched, scratch, max_causes, max_rewritten_bytes, work_left, is_cut_short };
        let secrets = Rc::from(&verifier.keyring.secrets[..]);
        let options = Rc::new(verifier.keyring.options.clone());
        let body = Rc::new(case.request.body.to_vec());
        let starts = verifier.keyring.scheme.variants.iter().map(|variant| {
            let trial = Trial::new(variant.clone().into(), Rc::clone(&secrets), options.clone(), body.clone());
            Start { result: search.attempt(&trial), trial, wrong_provider: None }
        });
        let own = starts.collect();
        Self { own, ..search }
    }

    /// The source's own variant that the request comes closest to.
    pub fn closest_start(&self) -> Trial {
        let progress = |start: &&Start| {
            let has_keys = start.trial.keys.live_keys(self.case.now_ms).next().is_some();
            let is_readable = Signatures::default().read(&start.trial.variant, &self.case.request).is_ok();
            (start.result.is_ok(), start.result.err(), has_keys, is_readable)
        };
        self.own.iter().rev().max_by_key(progress).unwrap_or(&self.own[0]).trial.clone()
    }

    /// The trial with the fewest causes that verifies, whatever its timestamp, and those causes.
    pub fn run(&mut self) -> Option<(Trial, Vec<Finding>)> {
        let own = self.own.clone();
        if let Some(start) = own.iter().find(|start| start.result.is_ok()) {
            return Some((start.trial.clone(), Vec::new()));
        }
        let foreign = self.foreign_starts();
        let is_worth_trying = |start: &&Start| {
            start.result != Err(Reason::SignatureMissing) || start.trial.variant.signature.is_in_body()
        };
        let starts = own.iter().filter(is_worth_trying).chain(&foreign);
        let starts = Vec::from_iter(starts.map(|start| (start, self.guesses(&start.trial.variant))));
        for causes in 1..=self.max_causes {
            for (start, guesses) in &starts {
                let mut findings = Vec::from_iter(start.wrong_provider.clone());
                if let Some(trial) = self.extend(&start.trial, start.result, guesses, causes, &mut findings) {
                    return Some((trial, findings));
                }
            }
        }
        None
    }

    /// A secret that would verify the request, were it not past its end.
    pub fn ended_secret(&mut self) -> Option<Secret> {
        let own = self.own.clone();
        let is_past = |until: i64| until <= self.case.now_ms / 1000;
        self.case.verifier.keyring.secrets.iter().find(|secret| secret.until.is_some_and(is_past))?;
        own.iter().find_map(|Start { trial, .. }| {
            let endless = trial.secrets.iter().map(|secret| Secret { until: None, ..secret.clone() });
            let index = self.attempt(&trial.clone().with_secrets(Vec::from_iter(endless))).ok()?;
            trial.secrets.get(index).cloned()
        })
    }

    /// The cheapest come first, so that a large body spends the budget well.
    fn guesses(&self, variant: &Variant) -> Vec<Guess<'a>> {
        if variant.jws.is_some() || variant.signed.parts.is_empty() && variant.encrypted.is_some() {
            // The form of these is fixed, so only the key can be at fault.
            return keys::guesses(self.case, variant);
        }
        let kinds = [signature::guesses, keys::guesses, signed::guesses, body::guesses];
        kinds.iter().flat_map(|guesses| guesses(self.case, variant)).collect()
    }

    /// Adds guesses until there are `causes` findings, and returns the first trial that then verifies.
    fn extend(
        &mut self,
        trial: &Trial,
        result: Result<usize, Reason>,
        guesses: &[Guess],
        causes: usize,
        findings: &mut Vec<Finding>,
    ) -> Option<Trial> {
        if findings.len() == causes {
            return result.is_ok().then(|| trial.clone());
        }
        let last = findings.last().map(|finding| finding.cause);
        let body_may_help =
            result == Err(Reason::SignatureMismatch) || trial.variant.signature.is_in_body() || trial.keys.parses_body;
        for guess in guesses {
            let cause = guess.finding.cause;
            if last.is_some_and(|last| !last.can_precede(cause)) || (cause.is_of_body() && !body_may_help) {
                continue;
            }
            if self.work_left == 0 {
                self.is_cut_short = true;
                return None;
            }
            if cause.is_of_body() && trial.body.len() > self.max_rewritten_bytes {
                self.is_cut_short = true;
                continue;
            }
            let next = (guess.undo)(trial);
            self.spend(match cause {
                Cause::JsonReserialized | Cause::Charset if next.is_some() => trial.body.len() * PARSING_WORK_PER_BYTE,
                _ if cause.is_of_body() => trial.body.len(),
                _ => 0,
            });
            let Some(next) = next else { continue };
            let result = self.attempt(&next);
            findings.push(guess.finding.clone());
            if let Some(verified) = self.extend(&next, result, guesses, causes, findings) {
                return Some(verified);
            }
            findings.pop();
        }
        None
    }

    /// The source's secrets in every other scheme whose signature the request has.
    fn foreign_starts(&mut self) -> Vec<Start> {
        let case = self.case;
        let own = self.own[0].trial.clone();
        let presets = PRESETS.iter().filter(|scheme| scheme.name != case.verifier.provider());
        let customs = case.others.iter().filter(|(_, other)| other.provider() == "custom");
        let schemes = (presets.map(|scheme| (None, scheme)))
            .chain(customs.map(|(name, other)| (Some(*name), &other.keyring.scheme)))
            .flat_map(|(source, scheme)| scheme.variants.iter().map(move |variant| (source, scheme, variant)));
        let mut starts = Vec::new();
        for (source, scheme, variant) in schemes {
            if self.work_left == 0 {
                self.is_cut_short = true;
                break;
            }
            if !variant.signature.is_in_body() && entries(variant, &case.request).is_empty() {
                continue;
            }
            // A source that has the scheme also has the URL or id that it signs.
            let is_owner = |name: &str, provider: &str| source.map_or(provider == scheme.name, |source| source == name);
            let owner = case.others.iter().find(|(name, other)| is_owner(name, other.provider()));
            let options = owner.map_or_else(|| own.options.clone(), |(_, other)| other.keyring.options.clone().into());
            let trial = Trial::new(variant.clone().into(), own.secrets.clone(), options, own.body.clone());
            let result = self.attempt(&trial);
            if result != Err(Reason::SignatureMissing) {
                starts.push(Start { trial, result, wrong_provider: Some(wrong_provider(source, scheme)) });
            }
        }
        starts
    }

    fn attempt(&mut self, trial: &Trial) -> Result<usize, Reason> {
        let Trial { variant, keys, options, body, .. } = trial;
        let fetched = &self.fetched[..];
        let now_ms = self.case.now_ms;
        let decryption_keys = &self.case.verifier.keyring.decryption_keys;
        let attempt =
            Attempt { variant, prepared: keys, fetched, decryption_keys, options, now_ms, checks_time: false };
        let result = attempt.verify(&Request { body, ..self.case.request }, &mut self.scratch);
        let result = result.map_err(|failure| failure.reason());

        let checks = (keys.live_keys(now_ms).count() + fetched.len()) * variant.templates().count();
        let signatures = self.scratch.signatures.iter().len().max(1);
        self.spend(TRIAL_WORK + if keys.parses_body { body.len() * PARSING_WORK_PER_BYTE } else { 0 });
        self.spend(match result {
            Err(Reason::SignatureMissing | Reason::SignatureMalformed) if !variant.signature.is_in_body() => 0,
            _ if variant.certificate_chain.is_some() => checks * CHAIN_WORK,
            _ if variant.algorithm.is_asymmetric() => checks * signatures * (body.len() + PUBLIC_KEY_WORK),
            _ => checks.max(1) * body.len(),
        });
        result
    }

    fn spend(&mut self, work: usize) {
        self.work_left = self.work_left.saturating_sub(work);
    }
}

fn wrong_provider(source: Option<&str>, scheme: &Scheme) -> Finding {
    let name = &scheme.name;
    let (detail, setting) = match source {
        Some(source) => (format!("It is signed in the scheme of the source `{source}`."), "that scheme".to_owned()),
        None => (format!("It is signed as {name} signs."), format!("provider = \"{name}\"")),
    };
    let fix = format!("Point the sender at the path of the right source, or give this source {setting}.");
    Finding { cause: Cause::WrongProvider, detail, fix }
}

/// The presets whose signature the request carries in a header.
pub fn presets_by_header<'a>(request: &'a Request) -> impl Iterator<Item = &'static str> + 'a {
    let is_sent = |variant: &Variant| !variant.signature.is_in_body() && variant.signature.is_filled(request);
    PRESETS.iter().filter(move |scheme| scheme.variants.iter().any(is_sent)).map(Scheme::name)
}
