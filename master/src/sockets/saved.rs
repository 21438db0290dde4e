//! The sockets' part of the snapshot from which a new master takes over.

use std::io;

use serde::{Deserialize, Serialize};
use tine_shared::message::{Binding, ListenerInfo};

use super::{Closing, Listener, Parked, Sockets};
use crate::inherited::{Fd, Kept};
use crate::owned_file::SavedFile;
use crate::systemd::ActivatedSocket;

#[derive(Debug, Serialize, Deserialize)]
pub struct SavedSockets {
    listeners: Vec<SavedListener>,
    /// systemd's, by name.
    activated: Vec<(String, Fd)>,
    queue_sender: Fd,
    queue_receiver: Fd,
    parking: [Fd; 2],
}

#[derive(Debug, Serialize, Deserialize)]
struct SavedListener {
    binding: Binding,
    info: ListenerInfo,
    socket: Fd,
    file: Option<SavedFile>,
}

impl Sockets {
    /// Whether no listener is being closed and nothing is parked, which a snapshot could not hold.
    pub fn is_at_rest(&self) -> bool {
        self.closing.is_done() && !self.is_paused()
    }

    pub fn save<'a>(&'a self, kept: &mut Kept<'a>) -> SavedSockets {
        let save = |listener: &'a Listener| SavedListener {
            binding: listener.binding.clone(),
            info: listener.info.clone(),
            socket: kept.add(&listener.socket),
            file: listener.file.as_ref().map(|file| file.save(kept)),
        };
        SavedSockets {
            listeners: self.listeners.iter().map(save).collect(),
            activated: self
                .activated
                .iter()
                .map(|passed| (passed.name.clone(), kept.add(&passed.socket)))
                .collect(),
            queue_sender: kept.add(&self.queue_sender),
            queue_receiver: kept.add(&self.queue_receiver),
            parking: [kept.add(&self.parked.sender), kept.add(&self.parked.receiver)],
        }
    }
}

impl SavedSockets {
    pub fn restore(self) -> io::Result<Sockets> {
        let listener = |SavedListener { binding, info, socket, file }| {
            let file = file.map(SavedFile::restore).transpose()?;
            Ok(Listener { binding, info, socket: socket.adopt()?, file, replaced_in: None })
        };
        let activated =
            |(name, socket): (String, Fd)| Ok(ActivatedSocket { name, socket: socket.adopt()? });
        Ok(Sockets {
            listeners: self.listeners.into_iter().map(listener).collect::<io::Result<_>>()?,
            activated: self.activated.into_iter().map(activated).collect::<io::Result<_>>()?,
            closing: Closing::default(),
            queue_sender: self.queue_sender.adopt()?,
            queue_receiver: self.queue_receiver.adopt()?,
            parked: Parked::with(self.parking[0].adopt()?, self.parking[1].adopt()?),
            files: Vec::new(),
        })
    }
}
