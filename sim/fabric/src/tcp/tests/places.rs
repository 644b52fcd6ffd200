//! Where a cable listens, and which routes it takes.

use std::net::IpAddr;

use super::*;

/// Both refusals come before any socket is made.
#[test]
fn nothing_beyond_loopback_is_listened_on_or_dialled_without_a_secret() {
    let documentation = IpAddr::from([192, 0, 2, 1]);
    let refusal = listen(0, &Settings { address: documentation, ..Settings::default() });
    assert!(refusal.unwrap_err().to_string().contains("shared secret"));

    let mut cable = listen(0, &Settings::default()).unwrap();
    let mut place = cable.own.place;
    assert!(place.address.ip().is_loopback());
    place.address.set_ip(documentation);
    assert!(matches!(cable.connect(NodeId::wrapping(1), place), Err(BusError::NoRoute { .. })));
    assert!(!cable.reaches(NodeId::wrapping(1)));
}

#[test]
fn a_route_survives_with_either_kind_of_address_and_not_when_cut_short() {
    let mut place = Node::new(0, SECRET).cable.own.place;
    for host in ["127.0.0.1", "::1"] {
        place.address.set_ip(host.parse().unwrap());
        let route = place.route();
        assert_eq!(Place::from_route(&route), Some(place));
        assert_eq!(
            Place::from_route(&Route::new(route.as_bytes().split_last().unwrap().1).unwrap()),
            None
        );
    }
}

#[test]
fn the_address_of_no_host_in_particular_is_not_listened_on() {
    let settings = Settings { address: [0; 4].into(), ..Settings::default() };
    assert!(listen(0, &settings).unwrap_err().to_string().contains("name one address"));
}

#[test]
fn a_port_that_is_taken_is_passed_over() {
    let taken = listen(0, &Settings::default()).unwrap();
    let port = taken.own.place.address.port();
    let within = |ports| listen(1, &Settings { ports, ..Settings::default() });
    assert!(within(port..=port).unwrap_err().to_string().contains("all in use"));
    assert!(within(port..=u16::MAX).unwrap().own.place.address.port() > port);
}

#[test]
fn a_route_is_refused_if_only_one_end_has_a_secret_or_the_fabrics_differ() {
    let mut cable = Node::new(0, SECRET).cable;
    let (node, own) = (NodeId::wrapping(1), cable.own.place);
    let refusal = cable.connect(node, Place { has_secret: false, ..own }).unwrap_err();
    assert!(refusal.to_string().contains("only one of the two has a secret"), "{refusal}");
    let refusal = cable.connect(node, Place { fabric: [7; 8], ..own });
    assert!(matches!(refusal, Err(BusError::OtherFabric(_))), "{refusal:?}");
    assert!(!cable.reaches(node));
}

#[test]
fn shared_memory_is_left_only_the_same_users_nics_at_the_same_address() {
    let mut cable = listen(0, &Settings { shares_memory: true, ..Settings::default() }).unwrap();
    let own = cable.own.place;
    let mut elsewhere = own;
    elsewhere.address.set_ip([127, 0, 0, 2].into());
    let places = [
        own,
        elsewhere,
        Place { user: own.user ^ 1, ..own },
        Place { shares_memory: false, ..own },
    ];
    for (number, place) in (1..).zip(places) {
        cable.connect(NodeId::wrapping(number), place).unwrap();
        assert_eq!(cable.reaches(NodeId::wrapping(number)), place != own, "{place:?}");
    }
}
