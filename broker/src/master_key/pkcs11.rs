//! An AES key in a PKCS #11 token, named as RFC 7512 says.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cryptoki::context::{CInitializeArgs, CInitializeFlags, Function, Pkcs11};
use cryptoki::error::{Error, RvError};
use cryptoki::mechanism::Mechanism;
use cryptoki::mechanism::aead::GcmParams;
use cryptoki::object::{Attribute, ObjectClass, ObjectHandle};
use cryptoki::session::{Session, UserType};
use cryptoki::types::AuthPin;
use surety_base::settings::SecretSource;
use surety_base::sync::IgnorePoison;
use surety_base::{Digest, Secret, random};
use surety_store::{KeyReply, KeyService, StoreError};
use zeroize::Zeroizing;

use super::{Options, TIMEOUT};

const EXAMPLE: &str =
    "write it like `pkcs11:token=LABEL;object=LABEL?module-path=FILE&pin-source=file:PATH`";
const IV_BYTES: usize = 12;
const TAG_BITS: std::ffi::c_ulong = 128;

/// A module is initialised and finalised for the whole process, so each operation holds this lock.
/// It lists the PINs that were refused. None is tried twice, since a token locks after a few wrong tries.
static REFUSED_PINS: Mutex<BTreeSet<Digest>> = Mutex::new(BTreeSet::new());

#[derive(Clone, Debug)]
pub(super) struct Address {
    module: PathBuf,
    token: String,
    serial: Option<String>,
    object: String,
    pub(super) pin: SecretSource,
}

#[derive(Clone)]
pub(super) struct Token {
    address: Address,
    pin: Secret,
}

impl Address {
    pub(super) fn parse(path: &str, mut options: Options) -> Result<Self, String> {
        let mut path = Options::parse(path, ';')?;
        // p11tool prints these too. The rest names the key well enough, or it is refused as ambiguous.
        ["model", "manufacturer", "id", "type"].into_iter().for_each(|name| drop(path.take(name)));
        let missing = |name: &str| format!("it has no `{name}`: {EXAMPLE}");
        let address = Self {
            module: options.take("module-path").ok_or_else(|| missing("module-path"))?.into(),
            token: path.take("token").ok_or_else(|| missing("token"))?,
            serial: path.take("serial"),
            object: path.take("object").ok_or_else(|| missing("object"))?,
            pin: options.secret("pin-source")?.ok_or_else(|| missing("pin-source"))?,
        };
        path.finish("`token`, `serial` and `object`")?;
        options.finish("`module-path` and `pin-source`").map(|()| address)
    }

    pub(super) fn token(&self, folder: &Path, pin: Secret) -> Token {
        Token { address: Self { module: folder.join(&self.module), ..self.clone() }, pin }
    }
}

impl Token {
    /// A module blocks, perhaps on a network.
    async fn with_key(
        &self,
        work: impl FnOnce(&Session, ObjectHandle) -> Result<Vec<u8>, Error> + Send + 'static,
    ) -> Result<Vec<u8>, StoreError> {
        let token = self.clone();
        let working = tokio::task::spawn_blocking(move || {
            let mut refused_pins = REFUSED_PINS.locked();
            let module = Pkcs11::new(&token.address.module).map_err(|why| token.failure(why))?;
            module
                .initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK))
                .map_err(|why| token.failure(why))?;
            let done = token
                .find_key(&module, &mut refused_pins)
                .and_then(|(session, key)| work(&session, key).map_err(|why| token.failure(why)));
            let _ = module.finalize();
            done
        });
        let silent = || {
            StoreError::KeyServiceDown(format!(
                "the token `{}` gave no answer in time",
                self.address.token
            ))
        };
        tokio::time::timeout(TIMEOUT, working).await.ok().and_then(Result::ok).ok_or_else(silent)?
    }

    fn find_key(
        &self,
        module: &Pkcs11,
        refused_pins: &mut BTreeSet<Digest>,
    ) -> Result<(Session, ObjectHandle), StoreError> {
        let (Address { token, serial, object, .. }, failed) =
            (&self.address, |why| self.failure(why));
        let mut slots = module.get_slots_with_token().map_err(failed)?;
        slots.retain(|slot| {
            module.get_token_info(*slot).is_ok_and(|it| {
                it.label() == token
                    && serial.as_ref().is_none_or(|serial| serial == it.serial_number())
            })
        });
        let session = match slots[..] {
            [slot] => module.open_ro_session(slot).map_err(failed)?,
            [] => return Err(StoreError::KeyServiceDown(format!("no token `{token}` is present"))),
            _ => {
                return Err(StoreError::KeyServiceRefused(format!(
                    "several tokens are labelled `{token}`: add `serial`"
                )));
            }
        };
        let pin = Digest::of_fields(&[token.as_bytes(), self.pin.expose().as_bytes()]);
        let log_in = || session.login(UserType::User, Some(&AuthPin::from(self.pin.expose())));
        match (!refused_pins.contains(&pin)).then(log_in) {
            Some(Err(Error::Pkcs11(RvError::PinIncorrect, _))) | None => {
                refused_pins.insert(pin);
                return Err(StoreError::KeyServiceRefused(format!(
                    "the PIN of the token `{token}` is wrong"
                )));
            }
            Some(logged_in) => logged_in.map_err(failed)?,
        }
        let wanted =
            [Attribute::Class(ObjectClass::SECRET_KEY), Attribute::Label(object.clone().into())];
        match session.find_objects(&wanted).map_err(failed)?[..] {
            [key] => Ok((session, key)),
            ref keys => Err(StoreError::KeyServiceRefused(format!(
                "the token `{token}` has {} secret keys labelled `{object}`, and must have one",
                keys.len()
            ))),
        }
    }

    fn failure(&self, error: Error) -> StoreError {
        use RvError::{
            DeviceError, DeviceRemoved, EncryptedDataInvalid, GeneralError, SessionClosed,
            TokenNotPresent,
        };
        let token = &self.address.token;
        match error {
            Error::Pkcs11(EncryptedDataInvalid, _) => StoreError::WrongMasterKey,
            Error::Pkcs11(
                code @ (DeviceError | DeviceRemoved | SessionClosed | TokenNotPresent),
                function,
            ) => StoreError::KeyServiceDown(format!(
                "the token `{token}` gave {code:?} for {function:?}"
            )),
            // SoftHSM says no more than this of another key's ciphertext.
            Error::Pkcs11(GeneralError, Function::Decrypt) => {
                StoreError::KeyServiceRefused(format!(
                    "the token `{token}` could not decrypt: its key may not be this database's master key"
                ))
            }
            Error::Pkcs11(code, function) => StoreError::KeyServiceRefused(format!(
                "the token `{token}` gave {code:?} for {function:?}"
            )),
            other => StoreError::KeyServiceRefused(format!("the token `{token}`: {other}")),
        }
    }
}

fn gcm(iv: &mut [u8]) -> Result<Mechanism<'_>, Error> {
    GcmParams::new(iv, &[], TAG_BITS.into()).map(Mechanism::AesGcm)
}

impl KeyService for Token {
    fn label(&self) -> &'static str {
        "pkcs11"
    }

    fn encrypt<'a>(&'a self, plain: &'a [u8]) -> KeyReply<'a, Vec<u8>> {
        let plain = Zeroizing::new(plain.to_vec());
        Box::pin(self.with_key(move |session, key| {
            let mut iv = random::bytes::<IV_BYTES>();
            let ciphertext = session.encrypt(&gcm(&mut iv)?, key, &plain)?;
            // Read afterwards, since a token may put an IV of its own there.
            Ok([iv.as_slice(), &ciphertext].concat())
        }))
    }

    fn decrypt<'a>(&'a self, ciphertext: &'a [u8]) -> KeyReply<'a, Zeroizing<Vec<u8>>> {
        Box::pin(async move {
            let (iv, rest) =
                ciphertext.split_first_chunk::<IV_BYTES>().ok_or(StoreError::WrongMasterKey)?;
            let (mut iv, rest) = (*iv, rest.to_vec());
            self.with_key(move |session, key| session.decrypt(&gcm(&mut iv)?, key, &rest))
                .await
                .map(Into::into)
        })
    }
}
