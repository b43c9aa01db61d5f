//! A simulated boot: its events, their log, and the PCRs that they give.

use surety_attestation::Digest;

const EV_NO_ACTION: u32 = 3;
const EV_SEPARATOR: u32 = 4;
const EV_S_CRTM_VERSION: u32 = 8;
const EV_COMPACT_HASH: u32 = 0xC;
pub(super) const SHA256: u16 = 0x000B;

pub(crate) struct Boot(pub(super) Vec<Event>);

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
        Self([firmware].into_iter().chain(separators).chain([program]).collect())
    }

    /// PCRs 0 to 15 of the SHA-256 bank.
    pub(crate) fn pcrs(&self) -> Vec<[u8; 32]> {
        let extend = |value: [u8; 32], event: &Event| {
            *Digest::of([value, *Digest::of(&event.data).as_bytes()].concat()).as_bytes()
        };
        (0..16)
            .map(|pcr| self.0.iter().filter(|event| event.pcr == pcr).fold([0; 32], extend))
            .collect()
    }

    /// In the crypto-agile form.
    pub(super) fn log(&self) -> Vec<u8> {
        let sized = |data: &[u8]| [&(data.len() as u32).to_le_bytes(), data].concat();
        let bank = [SHA256.to_le_bytes(), 32u16.to_le_bytes()].concat();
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
        for Event { pcr, kind, data } in &self.0 {
            log.extend([pcr, kind, &1].into_iter().flat_map(|word| word.to_le_bytes()));
            log.extend(
                [SHA256.to_le_bytes().as_slice(), Digest::of(data).as_bytes(), &sized(data)]
                    .concat(),
            );
        }
        log
    }
}
