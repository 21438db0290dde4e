//! The sockets' part of what a restart carries.

use std::io;

use tine_shared::Moment;
use tine_shared::message::Binding;
use tine_shared::restart::{self, Index};
use tine_shared::settings::Address;

use super::{Listener, Sockets};
use crate::carried::{Carried, Descriptors};
use crate::owned_file::OwnedFile;

impl Sockets {
    /// To be called once every worker has gone, and before [`carry`](Self::carry).
    pub fn gather(&mut self) -> io::Result<()> {
        self.closing.hurry(&self.queue_sender);
        self.parked.gather()
    }

    /// The listeners that are tine's own, and the queues.
    pub fn carry<'a>(
        &'a self,
        descriptors: &mut Descriptors<'a>,
    ) -> (Vec<restart::Listener>, Vec<Index>) {
        let own = self.listeners.iter().filter(|listener| !listener.info.inherited);
        let carry =
            |Listener { binding, info, socket, file, .. }: &'a Listener| restart::Listener {
                address: binding.address.to_string(),
                name: info.name.clone(),
                is_plain: binding.is_plain,
                has_proxy_header: binding.has_proxy_header,
                socket: descriptors.add(socket),
                file: file.as_ref().map(|file| file.carry(descriptors)),
            };
        let listeners = own.map(carry).collect();
        let queues = self.parked.queues.iter().chain([&*self.queue_receiver]);
        (listeners, queues.map(|queue| descriptors.add(queue)).collect())
    }

    pub fn carry_activated<'a>(
        &'a self,
        descriptors: &mut Descriptors<'a>,
    ) -> Vec<(String, Index)> {
        self.activated
            .iter()
            .map(|passed| (passed.name.clone(), descriptors.add(&passed.socket)))
            .collect()
    }

    /// A listener that the new `bindings` do not have stays until the start has succeeded, as in a reload, unless
    /// it is in the way of one that they do have.
    pub fn take_up(&mut self, carried: &Carried, bindings: &[Binding]) -> io::Result<()> {
        for old in &carried.manifest.listeners {
            let address: Address = old.address.parse().map_err(io::Error::other)?;
            let socket: socket2::Socket = carried.copy(old.socket)?.0;
            // A start that has failed may have had to close it.
            if !socket.is_listener()? {
                continue;
            }
            let same = || bindings.iter().filter(|new| new.address == address);
            let has_changed_lists =
                same().all(|new| new.is_plain != old.is_plain) && same().count() > 0;
            let is_in_the_way = same().count() == 0
                && bindings
                    .iter()
                    .any(|new| port(&new.address).is_some_and(|own| Some(own) == port(&address)));
            let binding = Binding {
                address: address.clone(),
                is_plain: old.is_plain ^ has_changed_lists,
                name: old.name.clone(),
                has_proxy_header: old.has_proxy_header,
            };
            let file =
                old.file.as_ref().map(|file| OwnedFile::lent_by(carried, file)).transpose()?;
            self.add(binding, socket, file).map_err(io::Error::other)?;
            if let Some(listener) = self.listeners.pop_if(|_| is_in_the_way) {
                self.closing.begin(listener, Moment::now());
            }
        }
        for &queue in &carried.manifest.queues {
            self.parked.queues.push_back(carried.copy(queue)?.0);
        }
        self.pause();
        Ok(())
    }

    pub fn set_files_lent(&mut self, is_lent: bool) {
        let files = self.listeners.iter_mut().filter_map(|listener| listener.file.as_mut());
        files.for_each(|file| file.is_lent = is_lent);
    }
}

fn port(address: &Address) -> Option<u16> {
    super::bind::port(address).filter(|&port| port != 0)
}
