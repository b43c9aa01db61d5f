//! Verifying and reading an identity provider's Shared Signals (RFC 8935).

use std::collections::BTreeSet;

use jsonwebtoken::Validation;
use serde_json::Value;
use surety_base::{Code, Digest, Name, Refusal, TenantId, Timestamp};

use super::claims;
use crate::failure::{Result, refuse};
use crate::identity::users::Users;
use crate::identity::users::issuers::Issuer;

const EVENT_TYPES: &str = "https://schemas.openid.net/secevent/";

pub(crate) enum Signal {
    /// A leaver: barred until the account is enabled.
    Disabled,
    Enabled,
    /// Their tokens, runs and standing delegations end, and they may sign in again.
    SessionsEnded,
    /// One session's logout. Their tokens and runs end. Standing delegations are meant to outlive a session.
    LoggedOut,
    Roles(BTreeSet<Name>),
}

/// How an event names its user.
pub(crate) enum UserId {
    Subject(String),
    Email(String),
}

/// One verified event about one user.
pub(crate) struct SecurityEvent {
    pub(crate) issuer: Name,
    /// What pseudonyms know the issuer by.
    pub(crate) issuer_id: String,
    pub(crate) tenants: Vec<TenantId>,
    pub(crate) user: UserId,
    pub(crate) kind: String,
    pub(crate) signal: Signal,
    pub(crate) at: Timestamp,
    /// The same each time that the event is sent.
    pub(crate) id: Digest,
}

impl Users {
    /// The events as each configured issuer that the token names reads them. One may fail where another does not.
    pub(crate) async fn read_signal(&self, token: &str) -> Result<Vec<Result<Vec<SecurityEvent>>>> {
        let unverified = jsonwebtoken::dangerous::insecure_decode::<Value>(token)
            .map_err(|_| malformed("it is not a signed JWT"))?;
        let kind = unverified.header.typ.as_deref().unwrap_or_default().to_ascii_lowercase();
        if kind.trim_start_matches("application/") != "secevent+jwt" {
            return Err(malformed("its `typ` is not `secevent+jwt`").into());
        }
        let named = unverified.claims.get("iss").and_then(Value::as_str);
        let audiences = claims::strings(unverified.claims.get("aud"));
        let mut senders: Vec<&Issuer> = (self.issuers.0.iter())
            .filter(|it| {
                it.settings.signals.as_ref().is_some_and(|signals| {
                    Some(signals.issuer.as_deref().unwrap_or(&it.settings.url.exact)) == named
                })
            })
            .collect();
        if senders.is_empty() {
            return refuse(
                Code::UntrustedRoot,
                format!(
                    "its `iss` is {}, which no issuer with `signals` in the broker's settings has",
                    claims::shown(unverified.claims.get("iss"))
                ),
            );
        }
        senders.retain(|it| {
            it.settings
                .signals
                .as_ref()
                .is_some_and(|signals| audiences.contains(&signals.audience.as_str()))
        });
        if senders.is_empty() {
            let seen = claims::shown(unverified.claims.get("aud"));
            return refuse(
                Code::WrongIdentity,
                format!("its `aud` is {seen}, and not the issuer's `signals.audience`"),
            );
        }
        let mut events = Vec::new();
        for issuer in senders {
            let claims = verify(issuer, token, &unverified.header).await;
            events.push(claims.and_then(|it| events_in(issuer, &it)));
        }
        Ok(events)
    }
}

async fn verify(issuer: &Issuer, token: &str, header: &jsonwebtoken::Header) -> Result<Value> {
    let mut validation = Validation::new(header.alg);
    // The token's `iss` and `aud` have been matched already, and a security event has no expiry.
    validation.required_spec_claims.clear();
    (validation.validate_aud, validation.validate_exp) = (false, false);
    let keys =
        issuer.signal_keys.as_ref().unwrap_or(&issuer.keys).candidates(header.kid.as_deref()).await;
    let keys = keys.map_err(|error| {
        Refusal::new(Code::Unavailable, format!("the transmitter's keys cannot be read: {error}"))
    })?;
    let mut usable = keys.iter().filter(|_| issuer.settings.algorithms.contains(&header.alg));
    match usable.find_map(|key| jsonwebtoken::decode(token, key, &validation).ok()) {
        Some(verified) => Ok(verified.claims),
        None => refuse(
            Code::BadSignature,
            "no current key of its issuer signed it, with one of its `algorithms`",
        ),
    }
}

/// Events of other types are acknowledged, and change nothing.
fn events_in(issuer: &Issuer, claims: &Value) -> Result<Vec<SecurityEvent>> {
    let events = claims.get("events").and_then(Value::as_object);
    let (Some(events), Some(id), Some(issued)) =
        (events, claims.get("jti").and_then(Value::as_str), claims::time(claims, "iat"))
    else {
        return Err(malformed("it needs `events`, `jti` and `iat`").into());
    };
    let mut found = Vec::new();
    for (name, event) in events {
        let kind = name.strip_prefix(EVENT_TYPES).unwrap_or_default();
        let says = |member: &str, value: &str| event.get(member).is_some_and(|it| it == value);
        let identifier = claims.get("sub_id").or(event.get("subject"));
        let signal = match kind {
            "risc/event-type/account-disabled" | "risc/event-type/account-purged" => {
                Signal::Disabled
            }
            "risc/event-type/account-enabled" => Signal::Enabled,
            "caep/event-type/session-revoked"
                if identifier.is_some_and(|it| it.get("session").is_some()) =>
            {
                Signal::LoggedOut
            }
            "caep/event-type/session-revoked"
            | "risc/event-type/sessions-revoked"
            | "risc/event-type/credential-compromise" => Signal::SessionsEnded,
            "caep/event-type/credential-change" if says("change_type", "revoke") => {
                Signal::SessionsEnded
            }
            "caep/event-type/assurance-level-change" if says("change_direction", "decrease") => {
                Signal::SessionsEnded
            }
            "caep/event-type/token-claims-change" => {
                let has_roles = |new: &&Value| {
                    issuer
                        .settings
                        .roles_claim
                        .iter()
                        .any(|claim| claims::find(new, claim).is_some())
                };
                let Some(new) = event.get("claims").filter(has_roles) else { continue };
                Signal::Roles(claims::roles(&issuer.settings, new)?)
            }
            _ => continue,
        };
        let user = user_id(issuer, claims, identifier)?;
        let (UserId::Subject(subject) | UserId::Email(subject)) = &user;
        let signal = match signal {
            Signal::Roles(roles) => Signal::Roles(
                roles.into_iter().chain(claims::roles_by_name(&issuer.settings, subject)).collect(),
            ),
            other => other,
        };
        // Some transmitters write milliseconds there, and no event is later than its token.
        let at = claims::time(event, "event_timestamp").map_or(issued, |at| at.min(issued));
        let cause =
            Digest::of_fields(&[issuer.name.as_str().as_bytes(), id.as_bytes(), name.as_bytes()]);
        found.push(SecurityEvent {
            issuer: issuer.name.clone(),
            issuer_id: issuer.identifier.clone(),
            tenants: issuer.settings.tenants().into_iter().cloned().collect(),
            user,
            kind: kind.to_owned(),
            signal,
            at,
            id: cause,
        });
    }
    Ok(found)
}

fn user_id(
    issuer: &Issuer,
    claims: &Value,
    identifier: Option<&Value>,
) -> std::result::Result<UserId, Refusal> {
    let user = identifier.map(|complex| complex.get("user").unwrap_or(complex));
    let aliases = user.and_then(|it| it.get("identifiers")?.as_array()).into_iter().flatten();
    let read = |identifier: &Value| {
        let text = |member| identifier.get(member)?.as_str();
        // Okta names its users under the organisation, which transmits, whichever of its servers issues their tokens.
        let is_own = |iss: &str| {
            iss == issuer.settings.url.exact
                || issuer.settings.other_issuers.contains(iss)
                || claims.get("iss").is_some_and(|it| it == iss)
        };
        Some(match text("format").or(text("subject_type"))? {
            "iss_sub" | "iss-sub" if is_own(text("iss")?) => {
                UserId::Subject(text("sub")?.to_owned())
            }
            "opaque" => UserId::Subject(text("id")?.to_owned()),
            "email" => UserId::Email(text("email")?.to_owned()),
            _ => return None,
        })
    };
    let found = user
        .into_iter()
        .chain(aliases)
        .filter_map(read)
        .min_by_key(|it| matches!(it, UserId::Email(_)));
    found.ok_or_else(|| {
        let fix = "it must name a user by `iss_sub` with this issuer, by `opaque` with their subject, or by `email`";
        malformed(&format!("its subject is {}, and {fix}", claims::shown(identifier)))
    })
}

fn malformed(why: &str) -> Refusal {
    Refusal::new(Code::InvalidRequest, format!("the signal is refused: {why}"))
}
