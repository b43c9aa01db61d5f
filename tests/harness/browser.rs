//! Browsers for the console: one without rendering, and Chromium.

use std::collections::BTreeMap;

use super::{Dev, block_on, provided, text};

/// Follows redirects and keeps cookies, which on one host go to every port.
pub(crate) struct Browser {
    ca: Option<String>,
    pub(crate) cookies: BTreeMap<String, String>,
    pub(crate) page: Page,
}

#[derive(Debug, Default)]
pub(crate) struct Page {
    pub(crate) url: String,
    pub(crate) status: u16,
    pub(crate) headers: reqwest::header::HeaderMap,
    pub(crate) body: String,
}

impl Browser {
    pub(crate) fn new(ca: Option<String>) -> Self {
        Self { ca, cookies: BTreeMap::new(), page: Page::default() }
    }

    pub(crate) fn at(dev: &Dev, user: &str) -> Self {
        let mut browser = Self::new(None);
        browser.get(text(&dev.ready["console_link"]));
        browser.get("/console/sign-in/dev");
        browser.get(&format!("{}&user={user}", browser.page.url));
        assert_eq!(browser.page.status, 200, "{:?}", browser.page);
        browser
    }

    pub(crate) fn get(&mut self, url: &str) -> &Page {
        self.send(url, None, None)
    }

    pub(crate) fn send(
        &mut self,
        url: &str,
        mut form: Option<&[(&str, &str)]>,
        origin: Option<&str>,
    ) -> &Page {
        let mut url =
            url::Url::options().base_url(self.page.url.parse().ok().as_ref()).parse(url).unwrap();
        loop {
            let client = surety_net::outbound::client(&url, self.ca.as_deref()).unwrap();
            let request = form
                .take()
                .map_or(client.get(url.clone()), |form| client.post(url.clone()).form(form));
            let jar: Vec<_> =
                self.cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
            let request =
                origin.into_iter().fold(request.header("cookie", jar.join("; ")), |it, origin| {
                    it.header("origin", origin)
                });
            let response = block_on(async { request.send().await }).unwrap();
            for cookie in response
                .headers()
                .get_all("set-cookie")
                .iter()
                .map(|it| cookie::Cookie::parse(it.to_str().unwrap()).unwrap())
            {
                assert!(
                    cookie.http_only() == Some(true)
                        && (url.scheme() == "http" || cookie.secure() == Some(true))
                );
                self.cookies.insert(cookie.name().to_owned(), cookie.value().to_owned());
            }
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            let Some(location) = headers.get("location") else {
                self.page = Page {
                    url: url.into(),
                    status,
                    headers,
                    body: block_on(response.text()).unwrap(),
                };
                return &self.page;
            };
            url = url.join(location.to_str().unwrap()).unwrap();
        }
    }

    pub(crate) fn after(&self, start: &str) -> String {
        self.page
            .body
            .split_once(start)
            .unwrap_or_else(|| panic!("{:?}", self.page))
            .1
            .split('"')
            .next()
            .unwrap()
            .to_owned()
    }

    /// The page's text, without its tags.
    pub(crate) fn words(&self) -> String {
        self.page
            .body
            .split('<')
            .map(|part| part.split_once('>').map_or(part, |(_, text)| text))
            .collect()
    }

    /// The text of the page at `url`.
    pub(crate) fn read(&mut self, url: &str) -> String {
        self.get(url);
        self.words()
    }

    /// Sends a form as the console's own page would. Returns the status, and the text of the page that follows.
    pub(crate) fn post(&mut self, url: &str, fields: &[(&str, &str)]) -> (u16, String) {
        let token = self.form_token();
        self.send(url, Some(&[fields, &[("form_token", &token)]].concat()), None);
        (self.page.status, self.words())
    }

    pub(crate) fn form_token(&mut self) -> String {
        self.get("/console");
        self.after("name=\"form_token\" value=\"")
    }
}

#[track_caller]
pub(crate) fn assert_says(page: &str, phrases: &[&str]) {
    phrases.iter().for_each(|it| assert!(page.contains(it), "no {it:?} in {page}"));
}

pub(crate) struct Chromium(());

impl Chromium {
    pub(crate) fn find() -> Option<Self> {
        provided("SURETY_TEST_NODE").and(provided("SURETY_TEST_CHROMIUM")).map(|_| Self(()))
    }

    /// Runs a script of `tests/node`, which starts at `link`.
    pub(crate) fn browse(&self, script: &str, link: &str) {
        let script = format!("{}/tests/node/{script}", env!("CARGO_MANIFEST_DIR"));
        let ran = std::process::Command::new("node").args([&script, link]).output().unwrap();
        assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    }
}
