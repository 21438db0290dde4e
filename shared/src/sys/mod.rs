//! The home of all `unsafe` in tine: system calls that have no safe wrapper.

mod descriptors;
mod lmdb;
mod memory;
mod process;
mod socket;
mod startup;
mod terminal;
mod threads;

pub use descriptors::{
    are_last_unused, bell, close_inherited_on_exec, copy_open_sockets, descriptor_limit,
    memory_file, wait_for,
};
pub use lmdb::open_lmdb;
#[cfg(test)]
pub use memory::private;
pub use memory::{Shareable, map_shared, shared_file, trim_heap, wipe};
pub use process::{
    Fork, adopt_inherited, exit_now, fork, launch_path, overwrite_program_name, peek_exited,
    prepare_child, set_variables,
};
pub use socket::{
    peek_descriptor, peer_groups, queued_memory, receive_with_descriptors, unsent_bytes,
};
pub use startup::original_environment;
pub use terminal::allow_background_writes;
pub use threads::{Checkpoint, require_one_thread, run_on_new_thread};
