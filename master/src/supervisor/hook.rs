//! `before_release`, during which a template has no deadline, and is asked to stop before it is killed.

use std::time::Duration;

use tine_shared::message::Summary;

use super::generation::Template;
use super::{Action, Notice, Supervisor};

impl Supervisor {
    pub(super) fn on_hook_began(&mut self, number: u64) {
        if let Some(generation) = self.generations.get_mut(&number)
            && let Template::Starting { .. } = generation.template
        {
            generation.template = Template::InHook;
            self.announce(Notice::HookBegan { generation: number });
        }
    }

    pub(super) fn on_hook_ended(&mut self, number: u64) {
        let Some(generation) = self.generations.get_mut(&number) else { return };
        match generation.template {
            Template::InHook => generation.template = Template::Starting { since: self.now },
            Template::StoppingHook { .. } => {
                generation.template = Template::Killed;
                self.actions.push(Action::KillTemplate(number));
            }
            Template::Absent
            | Template::Starting { .. }
            | Template::Waiting
            | Template::Ready { .. }
            | Template::Killed => {}
        }
    }

    /// Gives a generation's hook, if that runs, at most `timeout` to end.
    pub(super) fn stop_hook(&mut self, number: u64, timeout: Duration) {
        let Some(generation) = self.generations.get_mut(&number) else { return };
        match &mut generation.template {
            Template::InHook => {
                generation.template = Template::StoppingHook { kill_at: self.now + timeout };
                self.actions.push(Action::StopHook(number));
            }
            Template::StoppingHook { kill_at } => *kill_at = (*kill_at).min(self.now + timeout),
            Template::Absent
            | Template::Starting { .. }
            | Template::Waiting
            | Template::Ready { .. }
            | Template::Killed => {}
        }
    }

    pub(super) fn cut_late_hooks(&mut self) {
        let mut late = Vec::new();
        for (&number, generation) in &mut self.generations {
            if matches!(generation.template, Template::StoppingHook { kill_at } if kill_at <= self.now)
            {
                generation.template = Template::Killed;
                late.push(number);
            }
        }
        for number in late {
            self.actions.push(Action::KillTemplate(number));
            self.on_hook_failure(format!(
                "before_release of gen {number} was cut (see --drain-timeout)"
            ));
        }
    }

    /// One that had been told to stop has not ended well, so a migration may be half done.
    pub(super) fn on_hook_failure(&mut self, cause: String) {
        self.add_to_stop_summary(Summary { failures: vec![cause.clone()], ..Summary::default() });
        self.announce(Notice::Failure { cause });
    }
}
