use std::ops::Deref;

use super::{Database, Process, Relay, Site, free_port};

/// Two replicas behind a TCP balancer, on a PostgreSQL server with TLS. It began on SQLite, and was migrated.
pub(crate) struct Cluster {
    pub(crate) replicas: [Option<Process>; 2],
    pub(crate) urls: [String; 2],
    pub(crate) balancer: Relay,
    pub(crate) database: Database,
    pub(crate) site: Site,
}

impl Cluster {
    pub(crate) fn from(mut site: Site) -> Option<Self> {
        let (database, url) = Database::for_a_broker(&site)?;
        site.broker = None;
        site.write("database.url", url);
        site.surety("broker migrate --to file:database.url").succeeds();
        let (urls, balancer) = site.balance();
        let mut cluster = Self { replicas: [None, None], urls, balancer, database, site };
        (0..2).for_each(|index| cluster.restart(index));
        Some(cluster)
    }

    pub(crate) fn restart(&mut self, index: usize) {
        self.replicas[index] = None;
        self.replicas[index] = Some(self.site.replica(index));
    }
}

impl Site {
    /// Writes the settings of so many replicas, and puts a balancer for them at the site's own address.
    pub(crate) fn balance<const N: usize>(&self) -> ([String; N], Relay) {
        let address = self.url.replace("https://", "");
        let urls = std::array::from_fn(|index| {
            let own = format!("127.0.0.1:{}", free_port());
            let settings =
                self.read("broker.toml").replace(&format!("\"{address}"), &format!("\"{own}"));
            self.write(
                &format!("replica-{index}.toml"),
                settings.replace("witness.txt", &format!("witness-{index}.txt")),
            );
            format!("https://{own}")
        });
        let balancer = Relay::balancing(&address, &urls.each_ref().map(String::as_str));
        (urls, balancer)
    }

    pub(crate) fn replica(&self, index: usize) -> Process {
        self.serve(&format!("broker serve --config replica-{index}.toml"))
    }
}

impl Deref for Cluster {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}
