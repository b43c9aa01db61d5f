//! Spellings that services read as the same name.
//!
//! Folding may join names that a service keeps apart. That is safe, because a folded name only ever restricts.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

const SEPARATORS: [char; 6] = ['-', '_', ':', '#', '@', ','];
/// How many are looked at between two `/`. Long text in a fact is folded too, and must cost little.
const MAX_SEPARATORS: usize = 8;

/// Removes the differences of case, Unicode form, accents, invisible characters, outer spaces, and
/// the ways to write one number or one UUID. Each part between `/` is folded by itself.
pub fn fold(name: &str) -> String {
    let mut folded = String::with_capacity(name.len() + 1);
    for part in fold_letters(name).split('/') {
        fold_part(part, &mut folded);
        folded.push('/');
    }
    folded.pop();
    folded
}

/// A template such as `order-{id}` or `{shop}:{id}` puts an id beside other text, after a separator.
fn fold_part(part: &str, folded: &mut String) {
    let mut rest = part.trim();
    for _ in 0..MAX_SEPARATORS {
        if let Some(id) = uuid(rest).or_else(|| number(rest)) {
            return folded.push_str(&id);
        }
        let Some(at) = rest.find(SEPARATORS) else { break };
        let (word, tail) = rest.split_at(at);
        let (separator, tail) = tail.split_at(1);
        folded.push_str(number(word.trim()).as_deref().unwrap_or(word.trim()));
        folded.push_str(separator);
        rest = tail.trim();
    }
    folded.push_str(rest);
}

/// The part of [`fold`] that also suits a piece of a name.
pub fn fold_letters(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    // Upper case first, so that `ß` meets `ss` and `ς` meets `σ`.
    let lower = text.nfkd().flat_map(char::to_uppercase).flat_map(char::to_lowercase);
    lower.filter(|c| !is_combining_mark(*c) && !is_invisible(*c)).nfkc().collect()
}

fn is_invisible(c: char) -> bool {
    matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{61c}' | '\u{180e}' | '\u{e0000}'..='\u{e007f}')
}

/// PostgreSQL takes a UUID in braces, and with hyphens after any four digits or none.
fn uuid(text: &str) -> Option<String> {
    if text.len() < 32 {
        return None;
    }
    let digits = text.trim_start_matches("urn:uuid:").trim_matches(['{', '}']).replace('-', "");
    if digits.len() != 32 || !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| digits.get(range));
    Some(groups.into_iter().collect::<Option<Vec<_>>>()?.join("-"))
}

/// PostgreSQL 16 reads `+07`, `0x7` and `0_7` as the integer 7, and `7.0` and `0.7e1` as the numeric.
fn number(text: &str) -> Option<String> {
    if text.starts_with(char::is_alphabetic) {
        return None;
    }
    let text = text.replace('_', "");
    let (sign, digits) =
        text.strip_prefix('-').map_or(("", text.trim_start_matches('+')), |it| ("-", it));
    let in_radix = [("0x", 16), ("0o", 8), ("0b", 2)]
        .into_iter()
        .find_map(|(prefix, radix)| u128::from_str_radix(digits.strip_prefix(prefix)?, radix).ok());
    let whole =
        in_radix.or_else(|| crate::canonical::decimal::Decimal::parse(digits)?.scaled(0))?;
    Some(format!("{}{whole}", if whole == 0 { "" } else { sign }))
}

#[cfg(test)]
mod tests {
    use super::fold;

    #[test]
    fn spellings_of_one_name_meet() {
        let uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
        let groups: [&[&str]; 6] = [
            &["order-7", "order-07", "Order- +7"],
            &["7:8", "07:08"],
            &["7", "07", "+7", " 7 ", "7.0", "0.7e1", "0x7", "0_7", "７"],
            &[
                uuid,
                "A0EEBC999C0B4EF8BB6D6BB9BD380A11",
                "{a0ee-bc99-9c0b-4ef8-bb6d-6bb9-bd38-0a11}",
            ],
            &["jose", "JOSÉ", "jose\u{301}", "jo\u{200b}se\u{a0}"],
            &["strasse", "Straße"],
        ];
        for group in groups {
            for spelling in group {
                assert_eq!(
                    fold(&format!("user/{spelling}")),
                    format!("user/{}", group.first().unwrap_or(&""))
                );
            }
        }
    }

    #[test]
    fn other_names_stay_apart() {
        for name in ["70", "-7", "7.5", "pay_7", "7a", "a b", "1e999999999999"] {
            assert_eq!(fold(name), name);
        }
    }
}
