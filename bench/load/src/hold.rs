//! Holds connections open, and at each cue reports what each of them answers.

use std::io;

use serde_json::json;

use crate::connection::Target;

pub fn run(target: &Target, count: usize) -> io::Result<()> {
    let question = target.question();
    // Asking at once keeps the backlog short, and a server from timing out a silent connection.
    let open = |_| {
        let mut connection = target.connect()?;
        connection.ask(&question)?;
        Ok((connection.port()?, connection))
    };
    let mut connections = (0..count).map(open).collect::<io::Result<Vec<_>>>()?;
    crate::on_each_cue(|| {
        // By the client's port. A connection that fails is left out, now and from now on.
        let mut answers = serde_json::Map::new();
        connections.retain_mut(|(port, connection)| {
            let Ok(answer) = connection.ask(&question) else { return false };
            answers.insert(port.to_string(), json!(String::from_utf8_lossy(&answer.body)));
            true
        });
        Ok(answers.into())
    })
}
