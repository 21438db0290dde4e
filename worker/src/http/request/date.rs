//! The `Date` of responses, which is formatted once a second.

use std::cell::Cell;
use std::io::Write;
use std::time::{Duration, SystemTime};

use tine_shared::Moment;

pub(crate) type Date = [u8; "Thu, 01 Jan 1970 00:00:00 GMT".len()];

#[derive(Debug, Default)]
pub(crate) struct DateCache(Cell<Option<(Moment, Date)>>);

impl DateCache {
    #[inline]
    pub fn at(&self, now: Moment) -> Date {
        match self.0.get() {
            Some((expiry, date)) if now < expiry => date,
            _ => self.refresh(now),
        }
    }

    #[cold]
    fn refresh(&self, now: Moment) -> Date {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut date = [0; size_of::<Date>()];
        let _ = write!(
            &mut date[..],
            "{}",
            httpdate::HttpDate::from(SystemTime::UNIX_EPOCH + since_epoch)
        );
        let rest_of_second = Duration::from_secs(since_epoch.as_secs() + 1) - since_epoch;
        self.0.set(Some((now + rest_of_second, date)));
        date
    }
}
