//! What `ps` and `top` call the processes of a server.

use std::ffi::CString;

use crate::sys;

/// The longest name that the kernel keeps for a process; see prctl(2).
const NAME_LIMIT: usize = 15;

/// The first word of a template's command line. It is padded, because a worker's title can
/// only take the room that its template's had.
pub fn of_template(program: &str, generation: u64) -> String {
    format!("{program}: template gen {generation}    ")
}

/// Names this process `PROGRAM ROLE`, shortening the program's name to fit.
pub fn set_name(program: &str, role: &str) {
    let program = &program[..program.floor_char_boundary(NAME_LIMIT - 1 - role.len())];
    if let Ok(name) = CString::new(format!("{program} {role}")) {
        // A title is a courtesy: the server runs as well without.
        let _ = nix::sys::prctl::set_name(&name);
    }
}

/// Gives a freshly forked worker its name and the first word of its command line.
pub fn set_worker(program: &str, generation: u64, index: usize) {
    set_name(program, "worker");
    let _ = sys::overwrite_program_name(&format!("{program}: worker gen {generation} #{index}"));
}
