//! The few requests of `rtnetlink(7)` that set up a device, since a pod's image need not have `ip`.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;

use ipnet::Ipv4Net;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, netdevice};

const INET: u8 = libc::AF_INET as u8;
const CREATE: libc::c_int = libc::NLM_F_CREATE | libc::NLM_F_EXCL;
const HEADER_BYTES: usize = 16;

// From <linux/fib_rules.h>, which the libc crate lacks.
const FRA_DST: u16 = 1;
const FRA_SRC: u16 = 2;
const FRA_IIFNAME: u16 = 3;
const FRA_GOTO: u16 = 4;
const FRA_PRIORITY: u16 = 6;
const FRA_UID_RANGE: u16 = 20;
const FR_ACT_TO_TBL: u8 = 1;
const FR_ACT_GOTO: u8 = 2;

/// Which lookups a routing rule is for. All but `Any` are about packets that are sent from here.
#[derive(Clone, Copy)]
pub enum Selector {
    Any,
    From(Ipv4Addr),
    To(Ipv4Net),
    User(u32),
}

#[derive(Clone, Copy)]
pub enum Action {
    LookUp(u8),
    /// Skips to the rule with this priority.
    GoTo(u32),
}

/// Adding what exists, or deleting what does not, succeeds, so that an agent can be restarted.
pub struct Netlink(OwnedFd);

impl Netlink {
    pub fn open() -> io::Result<Self> {
        Ok(Self(rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, None)?))
    }

    pub fn index_of(&self, device: &str) -> io::Result<u32> {
        Ok(netdevice::name_to_index(&self.0, device)?)
    }

    pub fn bring_up(&self, index: u32) -> io::Result<()> {
        let up = (libc::IFF_UP as u32).to_ne_bytes();
        self.request(libc::RTM_NEWLINK, 0, &[[0; 4], index.to_ne_bytes(), up, up].concat(), &[])
    }

    pub fn add_address(&self, index: u32, address: Ipv4Addr) -> io::Result<()> {
        let fixed = [[INET, 32, 0, libc::RT_SCOPE_UNIVERSE], index.to_ne_bytes()].concat();
        self.request(libc::RTM_NEWADDR, CREATE, &fixed, &[(libc::IFA_LOCAL, address.octets().into())])
    }

    pub fn add_default_route(&self, table: u8, index: u32, source: Ipv4Addr) -> io::Result<()> {
        let fixed = [INET, 0, 0, 0, table, libc::RTPROT_STATIC, libc::RT_SCOPE_LINK, libc::RTN_UNICAST, 0, 0, 0, 0];
        let attributes = [(libc::RTA_OIF, index.to_ne_bytes().into()), (libc::RTA_PREFSRC, source.octets().into())];
        self.request(libc::RTM_NEWROUTE, CREATE, &fixed, &attributes)
    }

    pub fn add_rule(&self, priority: u32, selector: Selector, action: Action) -> io::Result<()> {
        self.change_rule(libc::RTM_NEWRULE, CREATE, priority, selector, action)
    }

    pub fn delete_rule(&self, priority: u32, selector: Selector, action: Action) -> io::Result<()> {
        match self.change_rule(libc::RTM_DELRULE, 0, priority, selector, action) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    fn change_rule(&self, kind: u16, flags: i32, priority: u32, selector: Selector, action: Action) -> io::Result<()> {
        let mut attributes = vec![(FRA_PRIORITY, priority.to_ne_bytes().to_vec())];
        let (to_bits, from_bits, matched) = match selector {
            Selector::Any => (0, 0, None),
            Selector::From(address) => (0, 32, Some((FRA_SRC, address.octets().into()))),
            Selector::To(range) => (range.prefix_len(), 0, Some((FRA_DST, range.network().octets().into()))),
            Selector::User(uid) => (0, 0, Some((FRA_UID_RANGE, [uid.to_ne_bytes(); 2].concat()))),
        };
        attributes.extend(matched.into_iter().flat_map(|matched| [matched, (FRA_IIFNAME, b"lo\0".into())]));
        let (table, action) = match action {
            Action::LookUp(table) => (table, FR_ACT_TO_TBL),
            Action::GoTo(target) => {
                attributes.push((FRA_GOTO, target.to_ne_bytes().into()));
                (0, FR_ACT_GOTO)
            }
        };
        self.request(kind, flags, &[INET, to_bits, from_bits, 0, table, 0, 0, action, 0, 0, 0, 0], &attributes)
    }

    fn request(&self, kind: u16, flags: i32, fixed: &[u8], attributes: &[(u16, Vec<u8>)]) -> io::Result<()> {
        let mut message = [&[0; HEADER_BYTES], fixed].concat();
        for (kind, value) in attributes {
            message.extend((4 + value.len() as u16).to_ne_bytes());
            message.extend(kind.to_ne_bytes());
            message.extend(value);
            message.resize(message.len().next_multiple_of(4), 0);
        }
        let (length, flags) = (message.len() as u32, (flags | libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16);
        message[..8].copy_from_slice(&[&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes()].concat());
        rustix::net::send(&self.0, &message, SendFlags::empty())?;

        // The acknowledgement is a header and a negated error number. The rest is cut off.
        let mut answer = [0; HEADER_BYTES + 4];
        rustix::net::recv(&self.0, &mut answer, RecvFlags::empty())?;
        let [.., a, b, c, d] = answer;
        match i32::from_ne_bytes([a, b, c, d]).saturating_neg() {
            0 | libc::EEXIST => Ok(()),
            error => Err(io::Error::from_raw_os_error(error)),
        }
    }
}
