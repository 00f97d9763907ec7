//! Certificates for tests, and a TLS client that trusts them.

use crate::support::*;
use hooklog::http::tls::new_key;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion};
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

pub const TLS: &str = "[tls]\nlisten = \"127.0.0.1:0\"\ncert = \"server.crt\"\nkey = \"server.key\"\n";

pub type TlsConnection = Connection<StreamOwned<ClientConnection, TcpStream>>;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// As PEM.
pub struct Identity {
    pub cert: String,
    pub key: String,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, new_key().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn issue(&self, name: &str) -> Identity {
        self.issue_until(name, 2090)
    }

    /// It expires as `year` begins.
    pub fn issue_until(&self, name: &str, year: i32) -> Identity {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        let key = new_key().unwrap();
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        params.use_authority_key_identifier_extension = true;
        Identity { cert: params.signed_by(&key, &self.0).unwrap().pem(), key: key.serialize_pem() }
    }

    /// A folder with ca.crt and the files that [`TLS`] names, for `localhost`.
    pub fn site(&self, config: &str) -> Site {
        let site = Site::new(config);
        site.write("ca.crt", self.pem());
        self.issue("localhost").save(&site, "server");
        site
    }
}

impl Identity {
    pub fn save(&self, site: &Site, stem: &str) {
        site.write(&format!("{stem}.crt"), &self.cert);
        site.write(&format!("{stem}.key"), &self.key);
    }
}

/// Its connections resume each other's sessions.
pub struct TlsClient(Arc<ClientConfig>);

impl TlsClient {
    pub fn trusting(ca: &str) -> Self {
        Self::new(ca, &rustls::version::TLS13, None)
    }

    pub fn new(ca: &str, version: &'static SupportedProtocolVersion, identity: Option<&Identity>) -> Self {
        let certificate = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate(ca)).unwrap();
        let builder = ClientConfig::builder_with_provider(hooklog::http::crypto_provider().clone());
        let builder = builder.with_protocol_versions(&[version]).unwrap().with_root_certificates(roots);
        Self(Arc::new(match identity {
            None => builder.with_no_client_auth(),
            Some(Identity { cert, key }) => {
                let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
                builder.with_client_auth_cert(vec![certificate(cert)], key).unwrap()
            }
        }))
    }

    #[track_caller]
    pub fn connect(&self, address: SocketAddr) -> TlsConnection {
        self.try_connect(address, "localhost").unwrap()
    }

    /// Returns after the handshake.
    pub fn try_connect(&self, address: SocketAddr, name: &str) -> io::Result<TlsConnection> {
        let mut socket = Connection::open(address)?.socket().try_clone()?;
        let mut session = ClientConnection::new(self.0.clone(), name.to_owned().try_into().unwrap()).unwrap();
        session.complete_io(&mut socket)?;
        Ok(Connection::over(StreamOwned::new(session, socket)))
    }
}

pub fn tls_address(server: &Server) -> SocketAddr {
    server.status()["tls_listen"][0].as_str().unwrap().parse().unwrap()
}
