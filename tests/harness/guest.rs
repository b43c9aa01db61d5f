//! Small agents written in WebAssembly text.

use std::fmt::Write;

/// Builds the body of `run`. Instructions may use `$input`, `$input_length`,
/// the functions imported below, and memory from 32 KiB up.
#[derive(Default)]
pub(crate) struct Guest {
    data: String,
    used: usize,
    body: String,
}

/// Where a call's result goes: a tag, then a string, or for a failure its code and message.
const RESULT: usize = 0;
const FIRST_TEXT: usize = 64;

impl Guest {
    /// Puts `text` in memory, and returns its address.
    pub(crate) fn text(&mut self, text: &str) -> usize {
        let address = FIRST_TEXT + self.used;
        let escaped: String = text.bytes().map(|byte| format!("\\{byte:02x}")).collect();
        writeln!(self.data, "(data (i32.const {address}) \"{escaped}\")").unwrap();
        self.used += text.len();
        address
    }

    pub(crate) fn then(mut self, instructions: &str) -> Self {
        self.body += instructions;
        self
    }

    /// `arguments` are the instructions for their address and length.
    pub(crate) fn call_with(mut self, capability: &str, arguments: &str) -> Self {
        let (name, length) = (self.text(capability), capability.len());
        self.then(&format!(
            "(call $call (i32.const {name}) (i32.const {length}) {arguments} (i32.const {RESULT}))"
        ))
    }

    pub(crate) fn call(mut self, capability: &str, arguments: &str) -> Self {
        let address = self.text(arguments);
        self.call_with(
            capability,
            &format!("(i32.const {address}) (i32.const {})", arguments.len()),
        )
    }

    pub(crate) fn call_with_input(self, capability: &str) -> Self {
        self.call_with(capability, "(local.get $input) (local.get $input_length)")
    }

    /// The component. It returns its last call's reply, or fails with that call's code.
    pub(crate) fn build(self) -> Vec<u8> {
        let Self { data, body, .. } = self;
        let component =
            include_str!("guest.wat").replace(";; DATA", &data).replace(";; BODY", &body);
        wat::parse_str(component).unwrap()
    }
}
