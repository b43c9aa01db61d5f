//! Mapping a verified token's claims to a tenant and roles.

use std::collections::BTreeSet;

use serde_json::Value;
use surety_base::{Name, Refusal, TenantId, Timestamp, excerpt};
use surety_protocol::api::admin::Account;

use super::invalid;
use super::machines::is_a_machines;
use crate::identity::users::{ADMIN_ROLE, BUILT_IN_ROLES, DEVELOPMENT_CLAIM};
use crate::settings::issuer::IssuerSettings;

/// OpenID Connect's own limit.
const MAX_SUBJECT_BYTES: usize = 255;

/// The claim that identifies a person in every audience. Entra's `sub` differs for each application, and Okta's is the
/// login in an access token and the user's id in an ID token.
pub(super) fn subject_claim<'a>(issuer: &'a IssuerSettings, claims: &Value) -> &'a str {
    let has =
        |names: &[&str]| names.iter().all(|name| claims.get(name).is_some_and(Value::is_string));
    match &issuer.subject_claim {
        Some(claim) => claim,
        None if has(&["oid"]) && (has(&["tid"]) || is_entra(issuer, claims)) => "oid",
        None if has(&["uid", "cid"]) => "uid",
        None => "sub",
    }
}

pub(super) fn is_entra(issuer: &IssuerSettings, claims: &Value) -> bool {
    let host = issuer.url.parsed.host_str().unwrap_or_default();
    ["login.microsoftonline.", "sts.windows.net"].iter().any(|it| host.starts_with(it))
        || (claims.get("tid").is_some() && ["oid", "uti"].iter().any(|it| claims.get(it).is_some()))
}

/// The addresses by which a Shared Signal may name the user.
pub(super) fn emails(claims: &Value) -> Vec<&str> {
    let is_unverified =
        claims.get("email_verified").is_some_and(|it| *it == false || it == "false");
    let names = ["upn", "email"].into_iter().filter(|it| *it != "email" || !is_unverified);
    names.filter_map(|name| claims.get(name)?.as_str()).filter(|it| it.contains('@')).collect()
}

/// A claim's value, for a refusal.
pub(super) fn shown(claim: Option<&Value>) -> String {
    claim.map_or("missing".to_owned(), |it| excerpt(&it.to_string(), 200))
}

pub(super) fn account(
    name: &Name,
    issuer: &IssuerSettings,
    claims: &Value,
) -> Result<Account, Refusal> {
    let claim = subject_claim(issuer, claims);
    let subject = (find(claims, claim).and_then(Value::as_str))
        .filter(|it| (1..=MAX_SUBJECT_BYTES).contains(&it.len()) && !it.contains('\n'))
        .ok_or_else(|| {
            let fix = "it must be one line of 1 to 255 bytes. The issuer may need a scope, such as `profile`, or a rule to send it";
            invalid(format!("its `{claim}` is {}, and {fix}", shown(find(claims, claim))))
        })?;
    // It becomes the `sub` of tokens, where it must not pass for a workload's or a tenant's.
    if ["spiffe:", "organisation:"].iter().any(|own| subject.to_ascii_lowercase().starts_with(own))
    {
        return Err(invalid(format!("its `{claim}` starts as only Surety's own subjects do")));
    }
    let mut roles = roles(issuer, claims)?;
    // With `subject_claim`, `sub` is not trusted to name anyone.
    let sub = claims.get("sub").and_then(Value::as_str).filter(|_| issuer.subject_claim.is_none());
    let mut names = sub.into_iter().chain([subject]);
    roles.extend(names.clone().flat_map(|name| roles_by_name(issuer, name)));
    let machine = issuer.machines_only
        || names.any(|it| issuer.machines.contains(it))
        || is_a_machines(claims);
    Ok(Account {
        subject: subject.to_owned(),
        issuer: name.clone(),
        tenant: tenant(issuer, claims)?,
        roles,
        machine,
    })
}

/// Those that the settings give to this subject.
pub(super) fn roles_by_name(issuer: &IssuerSettings, subject: &str) -> impl Iterator<Item = Name> {
    let admin = ADMIN_ROLE.parse().ok().filter(|_| issuer.admins.contains(subject));
    issuer.subject_roles.get(subject).into_iter().flatten().cloned().chain(admin)
}

fn tenant(issuer: &IssuerSettings, claims: &Value) -> Result<TenantId, Refusal> {
    let claim = issuer.tenant_claim.as_deref().unwrap_or_default();
    let mapped = || issuer.tenant_map.get(find(claims, claim)?.as_str()?);
    let tenant = issuer.tenant.as_ref().or_else(mapped).cloned();
    tenant.ok_or_else(|| {
        invalid(format!(
            "its `{claim}` is {}, and `tenant_map` has no such value",
            shown(find(claims, claim))
        ))
    })
}

pub(super) fn roles(issuer: &IssuerSettings, claims: &Value) -> Result<BTreeSet<Name>, Refusal> {
    let Some(claim) = &issuer.roles_claim else { return Ok(BTreeSet::new()) };
    // With too many groups, Entra sends a pointer instead of the list. Reading that as "no groups" would get past every
    // `forbid` on a role.
    let name = claim.trim_start_matches('/');
    let elsewhere = claims.get("_claim_names").and_then(|names| names.get(name)).is_some();
    if elsewhere || (name == "groups" && claims.get("hasgroups").is_some()) {
        let fix = "have the issuer send application roles, or only the groups assigned to Surety";
        return Err(invalid(format!("it points to `{name}` instead of listing them: {fix}")));
    }
    let listed = find(claims, claim);
    // Zitadel's roles are an object's keys.
    let objects = listed
        .into_iter()
        .flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
    let keys = objects.filter_map(Value::as_object).flat_map(|it| it.keys().map(String::as_str));
    let values = strings(listed).into_iter().chain(keys);
    Ok(match &issuer.role_map {
        Some(map) => values.filter_map(|value| map.get(value)).flatten().cloned().collect(),
        None => {
            // A provider's `admin` usually means something else. The issuer of `surety dev` knows only Surety's roles.
            let counts = |value: &&str| {
                !BUILT_IN_ROLES.contains(value) || claims.get(DEVELOPMENT_CLAIM).is_some()
            };
            values.filter(counts).filter_map(|value| value.parse().ok()).collect()
        }
    })
}

/// A claim by its name, or by a JSON Pointer such as `/realm_access/roles`.
pub(super) fn find<'a>(claims: &'a Value, claim: &str) -> Option<&'a Value> {
    if claim.starts_with('/') { claims.pointer(claim) } else { claims.get(claim) }
}

/// A claim that is one string or a list of them.
pub(super) fn strings(claim: Option<&Value>) -> Vec<&str> {
    match claim {
        Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).collect(),
        other => other.and_then(Value::as_str).into_iter().collect(),
    }
}

pub(super) fn time(claims: &Value, claim: &str) -> Option<Timestamp> {
    claims.get(claim)?.as_f64().map(|seconds| Timestamp::from_unix_seconds(seconds as i64))
}

/// The OAuth client that the token was issued to, if it says.
pub(super) fn client(claims: &Value) -> &str {
    let names = ["client_id", "azp", "appid", "cid"];
    names.iter().find_map(|name| claims.get(name)?.as_str()).unwrap_or_default()
}
