//! The TCG PC Client event log, in its SHA-1 and its crypto-agile form.

use surety_base::{Code, Refusal};

use super::{Hash, Pcr, Pcrs};
use crate::check::{Checks, malformed, within_limit};
use crate::reader::Reader;

const MAX_LOG_KIB: usize = 4 << 10;
const EV_NO_ACTION: u32 = 3;
const EV_EFI_HCRTM_EVENT: u32 = 0x8000_0010;
/// A hardware root of trust measures the firmware from this locality, which is then PCR 0's first value.
const HCRTM_LOCALITY: u8 = 4;
const SPEC_ID: &[u8] = b"Spec ID Event03\0";
const STARTUP_LOCALITY: &[u8] = b"StartupLocality\0";
const MAX_BANKS: u32 = 16;

/// Each algorithm's id and digest length, as the log's header declares them.
type Algorithms = Vec<(u16, usize)>;

struct Event<'a> {
    pcr: u32,
    kind: u32,
    digests: Vec<(Hash, &'a [u8])>,
    data: &'a [u8],
}

/// The value of each PCR that the log extends. Only its digests count: no signature
/// covers an event's type or data.
pub fn replay(log: &[u8]) -> Result<Pcrs, Refusal> {
    within_limit("the event log", log, MAX_LOG_KIB)?;
    // A log that was copied from memory ends in filler.
    let filler = log
        .iter()
        .rev()
        .take_while(|byte| matches!(byte, 0 | 0xFF) && Some(*byte) == log.last())
        .count();
    let mut reader = Reader::new("the event log", log);
    let (mut pcrs, mut algorithms, mut locality) = (Pcrs::default(), None, 0);
    while reader.rest.len() > filler {
        let is_first = reader.rest.len() == log.len();
        let event = read_event(&mut reader, algorithms.as_ref())?;
        if event.kind != EV_NO_ACTION {
            let start = if event.kind == EV_EFI_HCRTM_EVENT { HCRTM_LOCALITY } else { locality };
            extend(&mut pcrs, &event, start)?;
        } else if let Some(header) = event.data.strip_prefix(SPEC_ID).filter(|_| is_first) {
            algorithms = Some(read_algorithms(header)?);
        } else if let (0, Some([started_at, ..])) =
            (event.pcr, event.data.strip_prefix(STARTUP_LOCALITY))
        {
            locality = *started_at;
        }
    }
    Ok(pcrs)
}

/// Compares what a log gives with the actual values of the PCRs that are `named`. False if that shows nothing.
pub(crate) fn check_replay(
    name: &'static str,
    replayed: &Pcrs,
    actual: &Pcrs,
    named: impl Fn(&Pcr) -> bool,
    checks: &mut Checks,
) -> bool {
    let pairs = replayed.0.iter().filter(|(pcr, _)| named(pcr));
    let (agreeing, differing): (Vec<_>, Vec<_>) = pairs
        .filter_map(|(pcr, replayed)| Some((pcr, replayed, actual.0.get(pcr)?)))
        .partition(|(pcr, replayed, actual)| accounts_for(pcr, replayed, actual));
    if let Some(((bank, index), replayed, actual)) = differing.iter().find(|it| is_firmwares(it.0))
    {
        let expected = format!("{bank} PCR {index} = {}", hex::encode(actual));
        checks.require(name, false, Code::EventLogMismatch, expected, hex::encode(replayed));
        return true;
    }
    let others = differing.iter().map(|((bank, index), ..)| {
        format!("; not {bank} PCR {index}, which the running system may have extended")
    });
    let actual = format!("{} of them{}", agreeing.len(), others.collect::<String>());
    !agreeing.is_empty()
        && checks.require(
            name,
            true,
            Code::EventLogMismatch,
            "a replay that gives the PCRs",
            actual,
        )
}

/// The running system extends the others, and the firmware's log cannot know of that. Recent systemd extends 9.
pub(super) fn is_firmwares((_, index): &Pcr) -> bool {
    matches!(index, 0..=8 | 14)
}

fn accounts_for((bank, index): &Pcr, replayed: &[u8], actual: &[u8]) -> bool {
    // The kernel copies the log before these two events, and some firmware does not hand them over later.
    let after_boot = || {
        let events = ["Exit Boot Services Invocation", "Exit Boot Services Returned with Success"];
        events.iter().fold(replayed.to_vec(), |value, event| {
            bank.of(&[value, bank.of(event.as_bytes())].concat())
        })
    };
    replayed == actual || (*index == 5 && after_boot() == actual)
}

fn extend(pcrs: &mut Pcrs, event: &Event, locality: u8) -> Result<(), Refusal> {
    let index = u8::try_from(event.pcr).ok().filter(|index| *index < 24);
    let index = index.ok_or_else(|| {
        malformed(format!("this is not an event log: an event extends PCR {}", event.pcr))
    })?;
    for (bank, digest) in &event.digests {
        let value = pcrs.0.entry((*bank, index)).or_insert_with(|| {
            [vec![0; bank.length() - 1], vec![if index == 0 { locality } else { 0 }]].concat()
        });
        *value = bank.of(&[value, *digest].concat());
    }
    Ok(())
}

fn read_event<'a>(
    reader: &mut Reader<'a>,
    algorithms: Option<&Algorithms>,
) -> Result<Event<'a>, Refusal> {
    let (pcr, kind) = (reader.u32()?, reader.u32()?);
    let Some(algorithms) = algorithms else {
        return Ok(Event {
            pcr,
            kind,
            digests: vec![(Hash::Sha1, reader.take(20)?)],
            data: reader.sized()?,
        });
    };
    let (count, mut digests) = (reader.u32()?, Vec::new());
    if count as usize > algorithms.len() {
        return Err(malformed(format!(
            "an event has {count} digests, more than the log has banks"
        )));
    }
    for _ in 0..count {
        let id = reader.u16()?;
        let declared = algorithms.iter().find(|(known, _)| *known == id);
        let (_, length) = declared.ok_or_else(|| {
            malformed(format!("an event uses the undeclared algorithm {id:#06x}"))
        })?;
        let digest = reader.take(*length)?;
        digests.extend(Hash::from_id(id).ok().map(|bank| (bank, digest)));
    }
    Ok(Event { pcr, kind, digests, data: reader.sized()? })
}

fn read_algorithms(header: &[u8]) -> Result<Algorithms, Refusal> {
    let mut reader = Reader::new("the event log's header", header);
    // The platform's class, the specification's version, and the size of a UINTN.
    reader.take(8)?;
    let count = reader.u32()?;
    if !(1..=MAX_BANKS).contains(&count) {
        return Err(malformed(format!("the event log declares {count} banks")));
    }
    let read = |_| match (reader.u16()?, usize::from(reader.u16()?)) {
        (id, length) if Hash::from_id(id).is_ok_and(|bank| bank.length() != length) => Err(
            malformed(format!("the event log declares {length} bytes for the algorithm {id:#06x}")),
        ),
        algorithm => Ok(algorithm),
    };
    (0..count).map(read).collect()
}
