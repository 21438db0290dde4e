//! Generations: their templates, and backing off when their processes keep failing.

use std::time::Duration;

use humantime::format_duration;
use serde::{Deserialize, Serialize};
use tine_shared::Moment;
use tine_shared::message::{Fleet, Plan};

use super::answers::Answers;
use super::exclusive::NO_CANARY;
use super::{Action, Goal, Notice, Standing, Supervisor};
use crate::identity::{Identity, Placement};

/// A process that stayed up for this long has broken any streak of failures.
const STABLE_AFTER: Duration = Duration::from_secs(1);
const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(5);

/// One build with one set of settings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Generation {
    /// Until its template reports, that of the generation before.
    pub plan: Plan,
    /// How many workers it should have: the plan's number, unless the server was scaled.
    pub workers: usize,
    pub template: Template,
    /// Known once its first template has been launched.
    pub binary: Option<Placement>,
    pub identity: Option<Identity>,
    pub answers: Answers,
    /// Set if it is judged.
    pub standing: Option<Standing>,
    /// Failures in a row.
    pub strikes: u32,
    /// It starts no process before this.
    pub resume_at: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Template {
    Absent,
    Starting {
        since: Moment,
    },
    /// It has read its settings, and goes on once the other generations' processes have gone.
    Waiting,
    /// It waits for `before_release`, for as long as that takes.
    InHook,
    StoppingHook {
        kill_at: Moment,
    },
    Ready {
        since: Moment,
    },
    Killed,
}

impl Generation {
    pub fn new(workers: usize, plan: Plan) -> Self {
        Self {
            plan,
            workers,
            template: Template::Absent,
            binary: None,
            identity: None,
            answers: Answers::default(),
            standing: None,
            strikes: 0,
            resume_at: Moment::default(),
        }
    }

    pub fn surge(&self) -> usize {
        self.plan.surge.unwrap_or(self.workers / 4).clamp(1, self.workers)
    }

    pub fn can_spawn(&self, now: Moment) -> bool {
        matches!(self.template, Template::Ready { .. }) && now >= self.resume_at
    }

    fn start_deadline(&self) -> Option<Moment> {
        match self.template {
            Template::Starting { since } => Some(since + self.plan.start_timeout),
            Template::Absent
            | Template::Waiting
            | Template::InHook
            | Template::StoppingHook { .. }
            | Template::Ready { .. }
            | Template::Killed => None,
        }
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Moment> {
        let hook = if let Template::StoppingHook { kill_at } = self.template {
            Some(kill_at)
        } else {
            None
        };
        self.start_deadline().into_iter().chain(hook).chain([self.resume_at])
    }
}

impl Supervisor {
    /// Whether a generation's template is starting, and still wanted.
    pub fn awaits_template(&self, number: u64) -> bool {
        self.generations
            .get(&number)
            .is_some_and(|generation| generation.start_deadline().is_some())
    }

    /// Why a generation with this plan cannot be reloaded into, if it cannot.
    pub fn objection_to(&self, plan: &Plan) -> Option<String> {
        if plan.exclusive && self.reload.as_ref().is_some_and(|reload| reload.kind.is_canary()) {
            return Some(NO_CANARY.to_owned());
        }
        let running = self.plan();
        let fleet_of = |plan: &Plan| plan.fleet.as_ref().map(Fleet::identity);
        let fixed = [
            ("user", plan.user != running.user),
            ("group", plan.group != running.group),
            ("control", plan.control != running.control),
            ("pidfile", plan.pidfile != running.pidfile),
            ("fleet", fleet_of(plan) != fleet_of(running)),
            ("store-size", plan.store_size != running.store_size),
        ];
        let (setting, _) = fixed.into_iter().find(|(_, has_changed)| *has_changed)?;
        let way = if matches!(setting, "user" | "group") {
            "stop and start the server"
        } else {
            "use ctl restart"
        };
        Some(format!("the setting {setting} has changed, which needs a restart ({way})"))
    }

    pub(super) fn on_plan(&mut self, number: u64, plan: Plan) {
        if let Some(generation) = self.generations.get_mut(&number) {
            // A count that was set by scaling holds until the setting changes.
            if plan.workers != generation.plan.workers || plan.exclusive {
                generation.workers = plan.workers;
            }
            generation.plan = plan;
        }
        if self.candidate() == Some(number) && self.awaits_template(number) && self.is_exclusive() {
            self.generations.entry(number).and_modify(|own| own.template = Template::Waiting);
        } else {
            self.actions.push(Action::LetProceed(number));
        }
    }

    pub(super) fn on_template_ready(&mut self, number: u64) {
        if let Some(generation) = self.generations.get_mut(&number)
            && let Template::Starting { .. } = generation.template
        {
            generation.template = Template::Ready { since: self.now };
        }
    }

    pub(super) fn on_template_exit(&mut self, number: u64, cause: &str) {
        let Some(generation) = self.generations.get_mut(&number) else { return };
        let uptime = match std::mem::replace(&mut generation.template, Template::Absent) {
            Template::Absent | Template::Killed => return,
            Template::StoppingHook { .. } => {
                return self.on_hook_failure(format!("template gen {number} {cause}"));
            }
            Template::Starting { .. } | Template::Waiting | Template::InHook => Duration::ZERO,
            Template::Ready { since } => self.now - since,
        };
        self.on_template_failure(number, uptime, cause);
    }

    pub(super) fn enforce_template_deadlines(&mut self) {
        let is_late = |generation: &Generation| {
            generation.start_deadline().is_some_and(|due| due <= self.now)
        };
        let late = self.generations.iter().filter(|(_, generation)| is_late(generation));
        let late: Vec<_> =
            late.map(|(&number, generation)| (number, generation.plan.start_timeout)).collect();
        for (number, timeout) in late {
            self.kill_template(number);
            let cause = format!(
                "timed out: it was not ready within {} (see --start-timeout)",
                format_duration(timeout)
            );
            self.on_template_failure(number, Duration::ZERO, &cause);
        }
    }

    fn on_template_failure(&mut self, number: u64, uptime: Duration, cause: &str) {
        if !self.is_draining() {
            self.on_failure(number, format!("template gen {number} {cause}"));
            self.strike(number, self.generations[&number].strikes, uptime);
        }
    }

    /// Counts a failure of a process that was started after `strikes_then` failures in a row.
    /// Processes that were started together and fail together so count once.
    pub(super) fn strike(&mut self, number: u64, strikes_then: u32, uptime: Duration) {
        let is_needed = self.needs_template(number);
        let Some(generation) = self.generations.get_mut(&number).filter(|_| is_needed) else {
            return;
        };
        if uptime >= STABLE_AFTER {
            generation.strikes = 0;
        } else if strikes_then >= generation.strikes {
            generation.strikes = generation.strikes.saturating_add(1);
            if let Some(doublings) = generation.strikes.checked_sub(2) {
                let delay = FIRST_BACK_OFF
                    .saturating_mul(2_u32.saturating_pow(doublings))
                    .min(LONGEST_BACK_OFF);
                generation.resume_at = self.now + delay;
                self.announce(Notice::BackingOff { generation: number, delay });
            }
        }
    }

    pub(super) fn kill_template(&mut self, number: u64) {
        self.stop_hook(number, self.plan().drain_timeout);
        if let Some(generation) = self.generations.get_mut(&number)
            && let Template::Starting { .. } | Template::Waiting | Template::Ready { .. } =
                generation.template
        {
            generation.template = Template::Killed;
            self.actions.push(Action::KillTemplate(number));
        }
    }

    fn needs_template(&self, number: u64) -> bool {
        if let Some(sole) = self.sole_template() {
            return sole == Some(number);
        }
        let is_reloading = self.reload.as_ref().is_some_and(|reload| {
            reload.to == number || (reload.from == number && !self.is_exclusive())
        });
        !self.is_draining() && (number == self.current || is_reloading)
    }

    /// Launches the templates that are needed, kills the others, and forgets spent generations.
    pub(super) fn keep_templates(&mut self) {
        for number in self.generations.keys().copied().collect::<Vec<_>>() {
            let mut workers =
                self.workers.values().filter(|worker| worker.name.generation == number);
            let is_needed = self.needs_template(number);
            let compared = self.error_watch.as_ref().map(|watch| watch.case.old);
            let left = self.reload.as_ref().map(|reload| reload.from);
            let is_kept =
                [Some(self.current), self.previous, compared, left].contains(&Some(number));
            let may_launch = number != self.current || !self.has_rival(number);
            let is_ending = matches!(self.goal, Goal::Drain { .. }) || self.is_emptying();
            let Some(generation) = self.generations.get_mut(&number) else { continue };
            if generation.template != Template::Absent {
                // At a stop, what `preload` started in the template's group outlasts its workers.
                let lingers = is_ending && workers.any(|worker| worker.name.pid.is_some());
                if !is_needed && !lingers {
                    self.kill_template(number);
                }
            } else if is_needed && may_launch && self.now >= generation.resume_at {
                generation.template = Template::Starting { since: self.now };
                self.actions.push(Action::LaunchTemplate(number));
            } else if !is_needed && !is_kept && workers.next().is_none() {
                self.generations.remove(&number);
                self.actions.push(Action::ForgetGeneration(number));
            }
        }
    }
}
