//! `make contract` may run in someone's real account, so it must be seen to leave that as it was.

use crate::support::*;
use edgepod_lab::cloudflare::StandIn;
use edgepod_lab::cloudflare::state::State;
use edgepod_lab::contract::{self, Api, Report, Verdict};
use edgepod_lab::sandbox;

/// Runs the suite in an account that has things of its own, and checks that only those are left.
fn run_after(prepare: impl FnOnce(&mut State)) -> Report {
    sandbox::enter();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    let addresses = ["127.0.0.1:0".parse().unwrap(); 3];
    let stand_in = StandIn::start(runtime.handle(), folder.path(), addresses);
    let state = || stand_in.cloudflare.state();
    state().add_record("example.com", "A", "edgepod-contract", "192.0.2.7");
    state().add_pool("theirs");
    prepare(&mut state());
    let contents = || {
        let state = state();
        let tunnels = state.live_tunnels().count();
        let (access, balancing) = (&state.access, &state.balancing);
        let lists = [
            &access.applications,
            &access.policies,
            &balancing.pools,
            &balancing.monitors,
        ];
        json!([Vec::from_iter(state.records()), tunnels, lists])
    };
    let before = contents();

    let api = Api::new(runtime.handle(), &stand_in.api_url(), TOKEN).unwrap();
    let report = contract::run(api, "example.com", || false).unwrap();
    assert_eq!(contents(), before, "{report}");
    report
}

fn count(report: &Report, is_counted: fn(&Verdict) -> bool) -> usize {
    let verdicts = report.verdicts.iter();
    verdicts.filter(|(_, verdict)| is_counted(verdict)).count()
}

#[test]
fn the_stand_in_keeps_the_whole_contract() {
    let report = run_after(|_| {});
    assert_eq!(
        count(&report, |verdict| *verdict != Verdict::Held),
        0,
        "{report}"
    );
    assert!(!report.has_failed());
}

#[test]
fn what_is_broken_or_not_allowed_is_never_called_held() {
    let report = run_after(|state| {
        state.add_token(
            TOKEN,
            &[Permission::ZoneRead, Permission::Dns, Permission::Tunnel],
        );
        state.fail("/batch", Failure::CutAfterEffect, 1);
    });
    assert_eq!(
        count(&report, |verdict| matches!(verdict, Verdict::Broken(_))),
        1,
        "{report}"
    );
    assert_eq!(
        count(&report, |verdict| matches!(verdict, Verdict::NotTried(_))),
        3,
        "{report}"
    );
    assert!(report.has_failed());
}
