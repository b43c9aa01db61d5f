//! A simulated boot: its events, their log, and the PCRs that they give.

use aws_lc_rs::digest::{self, Algorithm};

const EV_NO_ACTION: u32 = 3;
const EV_SEPARATOR: u32 = 4;
const EV_S_CRTM_VERSION: u32 = 8;
const EV_COMPACT_HASH: u32 = 0xC;
pub(super) const SHA256: u16 = 0x000B;

const SHA384: u16 = 0x000C;

pub(crate) struct Boot {
    pub(super) events: Vec<Event>,
    bank: (u16, &'static Algorithm),
}

pub(super) struct Event {
    pub(super) pcr: u32,
    kind: u32,
    pub(super) data: Vec<u8>,
}

impl Boot {
    /// PCR 4 measures `program`.
    pub(crate) fn of(program: &[u8]) -> Self {
        let firmware =
            Event { pcr: 0, kind: EV_S_CRTM_VERSION, data: b"Surety simulated firmware".to_vec() };
        let separators = (0..8).map(|pcr| Event { pcr, kind: EV_SEPARATOR, data: vec![0; 4] });
        let program = Event { pcr: 4, kind: EV_COMPACT_HASH, data: program.to_vec() };
        let events = [firmware].into_iter().chain(separators).chain([program]).collect();
        Self { events, bank: (SHA256, &digest::SHA256) }
    }

    /// A CCEL numbers the RTMRs from 1. The second measures `program`.
    pub(crate) fn of_trust_domain(program: &[u8]) -> Self {
        let mut boot = Self::of(program).in_sha384();
        boot.events
            .iter_mut()
            .for_each(|event| event.pcr = if (2..=6).contains(&event.pcr) { 2 } else { 1 });
        boot.events.push(Event { pcr: 3, kind: EV_COMPACT_HASH, data: b"a command line".to_vec() });
        boot
    }

    pub(crate) fn in_sha384(self) -> Self {
        Self { bank: (SHA384, &digest::SHA384), ..self }
    }

    /// PCRs 0 to 15.
    pub(crate) fn pcrs(&self) -> Vec<Vec<u8>> {
        let extend = |value, event: &Event| self.hash(&[value, self.hash(&event.data)].concat());
        let events = |pcr| self.events.iter().filter(move |event| event.pcr == pcr);
        (0..16).map(|pcr| events(pcr).fold(vec![0; self.bank.1.output_len()], extend)).collect()
    }

    pub(crate) fn rtmrs(&self) -> Vec<Vec<u8>> {
        self.pcrs().into_iter().skip(1).take(4).collect()
    }

    fn hash(&self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.bank.1, bytes).as_ref().to_vec()
    }

    /// In the crypto-agile form.
    pub(crate) fn log(&self) -> Vec<u8> {
        let sized = |data: &[u8]| [&(data.len() as u32).to_le_bytes(), data].concat();
        let (id, algorithm) = self.bank;
        let bank = [id.to_le_bytes(), (algorithm.output_len() as u16).to_le_bytes()].concat();
        let header = [
            b"Spec ID Event03\0".as_slice(),
            &[0, 0, 0, 0, 0, 2, 0, 2],
            &1u32.to_le_bytes(),
            &bank,
            &[0],
        ]
        .concat();
        let mut log =
            [[0; 4].as_slice(), &EV_NO_ACTION.to_le_bytes(), &[0; 20], &sized(&header)].concat();
        for Event { pcr, kind, data } in &self.events {
            log.extend([pcr, kind, &1].into_iter().flat_map(|word| word.to_le_bytes()));
            log.extend([id.to_le_bytes().as_slice(), &self.hash(data), &sized(data)].concat());
        }
        log
    }
}
