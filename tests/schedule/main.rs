//! A destination's schedule in a made-up world: seeded runs, proof that they bite, and cases set up by hand.

#[allow(dead_code, reason = "it is also a program, with a main function")]
#[path = "simulate.rs"]
mod simulate;

mod cases;

use clap::ValueEnum;
use simulate::bugs::Bug;
use simulate::{run_seed, run_seeds};

#[test]
fn every_event_is_accounted_for_through_every_kind_of_trouble() {
    let counts = run_seeds(0..300, None).unwrap_or_else(|failure| panic!("{failure:#}"));
    for what in [
        "outage: unreachable",
        "outage: errors",
        "outage: hangs",
        "outage: throttles",
        "outage: gone",
        "dead letter",
        "held key",
        "held back in a run",
        "crash",
        "crash between two files",
        "reload",
        "replay",
        "retry",
        "discard",
        "erase",
        "prune",
        "pause or resume",
        "remote cursor moved",
        "went back",
        "emptied",
        "refill",
        "halt",
        "send beside overdue ones",
    ] {
        assert!(counts.contains_key(what), "no seed came to this: {what}\n{counts:#?}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let trace = |seed| run_seed(seed, None, true).0.trace;
    assert_eq!(trace(7), trace(7));
    assert_ne!(trace(7), trace(8));
}

#[test]
fn every_planted_bug_is_caught() {
    for &bug in Bug::value_variants() {
        let caught = (0..2000).find_map(|seed| Some((seed, run_seed(seed, Some(bug), false).1.err()?)));
        let (seed, failure) = caught.unwrap_or_else(|| panic!("no seed noticed {bug:?}"));
        println!("{bug:?}: {failure:#}");
        assert!(run_seed(seed, None, false).1.is_ok(), "seed {seed} fails without {bug:?} too");
    }
}
