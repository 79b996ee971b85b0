"""A server that lies to in-memory members. It writes correct headers, so only the real checks stop it."""

import itertools

import pytest

from fedmeta.masking import shamir
from fedmeta.masking.graph import Graph
from fedmeta.masking.identity import SIGNATURE_BYTES, Credentials
from fedmeta.masking.masks import seed_commitment
from fedmeta.masking.member import KEY_BOX_BYTES, SEED_BOX_BYTES, Member, ProtocolError
from fedmeta.masking.wire import HEADER_BYTES, Stage, digest, header, pack_clients
from fedmeta.privacy.tolerance import Tolerance
from tests.masking.rounds import COMPLETE, DRAW, RING, Round, identity

LATER_STAGES = [Stage.TRAINING, Stage.CONFIRM, Stage.REVEAL]


class Liar(Round):
    """Builds any request from the replies that it has seen. Clients are indices."""

    def __init__(self, *setting, **options):
        super().__init__(*setting, **options)
        self.everyone = set(range(len(self.names)))
        self.keyed = {}

    def tell(self, stage, client, *fields):
        return self.ask(stage, self.names[client], header(stage, self.context) + b"".join(fields))[HEADER_BYTES:]

    def pack(self, clients):
        return pack_clients(self.graph.flags(clients))

    def neighbours(self, client, among):
        return self.graph.neighbours(client, self.graph.flags(among))

    def box(self, stage, sender, receiver):
        size, among = (KEY_BOX_BYTES, self.everyone) if stage == Stage.KEYS else (SEED_BOX_BYTES, self.keyed[sender])
        start = HEADER_BYTES + 32 + size * self.neighbours(sender, among).index(receiver)
        return self.replies[stage][self.names[sender]][start : start + size]

    def gather_keys(self):
        for client in self.everyone:
            self.tell(Stage.KEYS, client, self.graph.roster)

    def train(self, client, keyed):
        self.keyed[client] = keyed
        boxes = [self.box(Stage.KEYS, sender, client) for sender in self.neighbours(client, keyed)]
        return self.tell(Stage.TRAINING, client, self.pack(keyed), *boxes)

    def train_all(self):
        self.gather_keys()
        for client in self.everyone:
            self.train(client, self.everyone)

    def confirm(self, client, survivors):
        return self.tell(Stage.CONFIRM, client, self.pack(survivors))

    def colluders_signature(self, colluder, survivors):
        statement = digest(b"survivors", self.context, self.pack(self.everyone), self.pack(survivors))
        return identity(self.names[colluder]).sign(statement + colluder.to_bytes(4))

    def reveal(self, client, survivors, signatures):
        boxes = [self.box(Stage.TRAINING, sender, client) for sender in self.neighbours(client, survivors)]
        return self.tell(Stage.REVEAL, client, self.pack(signatures), *map(signatures.get, sorted(signatures)), *boxes)

    def gets_shares(self, client, survivors, signatures):
        try:
            return bool(self.reveal(client, survivors, signatures))
        except ProtocolError:
            return False


@pytest.fixture(params=[COMPLETE, RING], ids=["complete", "ring"])
def liar(request):
    return Liar(*request.param)


def test_a_late_vector_stays_masked_since_only_its_mask_key_is_revealed(liar):
    liar.train_all()
    survivors = liar.everyone - {0}
    signatures = {client: liar.confirm(client, survivors) for client in survivors}
    revealed = {client: liar.reveal(client, survivors, signatures) for client in survivors}
    assert all(len(shares) == 32 * len(liar.graph.holders(client)) for client, shares in revealed.items())
    for owner in liar.everyone:
        starts = {holder: 32 * liar.graph.holders(holder).index(owner) for holder in liar.graph.holders(owner)}
        shares = {at: revealed[holder][start:][:32] for at, (holder, start) in enumerate(starts.items()) if holder}
        commitment = liar.replies[Stage.TRAINING][liar.names[owner]][HEADER_BYTES:][:32]
        assert (seed_commitment(liar.context, shamir.combine(shares)) == commitment) == (owner in survivors)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda names: [*names[:-1], "invented"], "not on this client's list"),
        (lambda names: names[1:], "does not include this client"),
        (lambda names: names[:5], "at least"),
    ],
)
def test_a_wrong_cohort_is_refused(liar, change, cause):
    graph = Graph(liar.tolerance, change(liar.names), liar.draw)
    with pytest.raises(ProtocolError, match=cause):
        liar.ask(Stage.KEYS, liar.names[0], header(Stage.KEYS, graph.context(liar.label)) + graph.roster)


def test_a_repeated_name_or_key_and_a_large_or_unreadable_cohort_are_refused(liar):
    roster = liar.graph.roster
    for wrong, cause in [(roster.replace(b"002", b"001"), "repeats"), (roster + b"\0z", "at most"), (b"\xff", "utf-8")]:
        with pytest.raises(ProtocolError, match=cause):
            liar.tell(Stage.KEYS, 0, wrong)
    liar.peers[liar.names[2]] = liar.peers[liar.names[1]]
    with pytest.raises(ProtocolError, match="same key"):
        liar.tell(Stage.KEYS, 0, roster)


@pytest.mark.parametrize("source", ["impostor", "reflection", "another label", "altered key"])
def test_a_swapped_key_is_refused_before_the_cells_are_touched(liar, source):
    liar.gather_keys()
    neighbours = liar.neighbours(0, liar.everyone)
    boxes, sender = [liar.box(Stage.KEYS, other, 0) for other in neighbours], neighbours[-1]
    other = Liar(liar.tolerance, liar.draw, label=b"round 0" if source == "another label" else liar.label)
    if source == "impostor":
        name, impostor = liar.names[sender], identity("impostor")
        other.peers[name] = impostor.public
        credentials = Credentials(name, impostor, other.peers.get, liar.draw)
        request = header(Stage.KEYS, liar.context) + liar.graph.roster
        other.replies[Stage.KEYS][name] = Member.begin(credentials, liar.tolerance, liar.label, request)[1]
        boxes[-1] = other.box(Stage.KEYS, sender, 0)
    elif source == "another label":
        other.tell(Stage.KEYS, sender, other.graph.roster)
        boxes[-1] = other.box(Stage.KEYS, sender, 0)
    elif source == "reflection":
        boxes[-1] = liar.box(Stage.KEYS, 0, sender)
    else:
        boxes[-1] = boxes[-1][:12] + bytes(32) + boxes[-1][44:]
    with pytest.raises(ProtocolError, match="sealed message"):
        liar.tell(Stage.TRAINING, 0, liar.pack(liar.everyone), *boxes)
    assert (liar.masked[liar.names[0]] == liar.vectors[liar.names[0]]).all()


def test_short_lists_and_lists_without_the_client_are_refused(liar):
    liar.gather_keys()
    short = set(range(liar.tolerance.survivors - 1))
    with pytest.raises(ProtocolError, match="at least"):
        liar.train(0, short)
    with pytest.raises(ProtocolError, match="do not include this one"):
        liar.train(1, liar.everyone - {1})
    keyed = liar.everyone - {0}
    for client, survivors, cause in [(2, short, "at least"), (3, keyed - {3}, "this one"), (4, {0, *keyed}, "dropped")]:
        liar.train(client, keyed)
        with pytest.raises(ProtocolError, match=cause):
            liar.confirm(client, survivors)


def test_a_client_outside_the_cohort_cannot_make_up_the_number(liar):
    liar.gather_keys()
    flags = liar.pack(liar.everyone)
    with pytest.raises(ProtocolError, match="outside the cohort"):
        liar.tell(Stage.TRAINING, 0, flags[:-1], b"\xff")


def test_survivors_that_would_cut_the_ring_are_refused():
    liar = Liar(Tolerance(cohort=60, dropouts=10, colluders=0), DRAW)
    liar.gather_keys()
    stretch = liar.graph.holders(0)[: liar.graph.ring.reach]
    liar.train(0, liar.everyone)
    with pytest.raises(ProtocolError, match="stretch"):
        liar.confirm(0, liar.everyone - set(stretch))


def test_a_client_told_of_fewer_peers_keeps_its_self_mask(liar):
    liar.gather_keys()
    survivors = liar.everyone - {liar.neighbours(0, liar.everyone)[0]}
    for client in survivors:
        liar.train(client, liar.everyone if client else survivors)
    signatures = {client: liar.confirm(client, survivors) for client in survivors}
    del signatures[0]
    for holder in liar.neighbours(0, survivors):
        with pytest.raises(ProtocolError, match="sealed message"):
            liar.reveal(holder, survivors, signatures)
    with pytest.raises(ProtocolError, match="signature"):
        liar.reveal(0, survivors, signatures)


@pytest.mark.parametrize("split", [0.0, 0.5, 0.75, 1.0])
def test_of_two_sets_of_survivors_at_most_one_is_answered(liar, split):
    liar.train_all()
    colluders = set(range(1, 1 + liar.tolerance.colluders))
    honest = sorted(liar.everyone - colluders - {0})
    cut = round(split * len(honest))
    stories = [(liar.everyone, [0, *honest[:cut]]), (liar.everyone - {0}, honest[cut:])]
    signed = {client: liar.confirm(client, survivors) for survivors, told in stories for client in told}
    answers = []
    for survivors, told in stories:
        signatures = {colluder: liar.colluders_signature(colluder, survivors) for colluder in colluders}
        signatures |= {client: signed[client] for client in told}
        # Signatures on the other story make up the number.
        for client in sorted(survivors - set(signatures))[: max(0, liar.tolerance.survivors - len(signatures))]:
            signatures[client] = signed[client]
        answers.append(sum(liar.gets_shares(client, survivors, signatures) for client in told))
    # A ring's holder is fooled once in 1,000 at most, and its threshold allows for that.
    assert min(answers) < (liar.graph.threshold - len(colluders) if liar.draw else 1)
    if split in (0, 1):
        assert max(answers) >= len(honest)


@pytest.mark.parametrize("source", ["forged", "repeated", "another label", "too few"])
def test_wrong_signatures_are_refused(liar, source):
    signer = liar
    if source == "another label":
        signer = Liar(liar.tolerance, liar.draw, label=b"round 0")
        signer.train_all()
    liar.train_all()
    signatures = {client: signer.confirm(client, liar.everyone) for client in liar.everyone}
    if source == "another label":
        liar.confirm(0, liar.everyone)
    elif source == "too few":
        signatures = dict(itertools.islice(signatures.items(), liar.tolerance.survivors - 1))
    else:
        signatures = dict.fromkeys(signatures, signatures[1] if source == "repeated" else bytes(SIGNATURE_BYTES))
    with pytest.raises(ProtocolError, match="at least" if source == "too few" else "signature"):
        liar.reveal(0, liar.everyone, signatures)


def test_on_the_complete_graph_one_wrong_signature_is_enough():
    liar = Liar(*COMPLETE)
    liar.train_all()
    signatures = {client: liar.confirm(client, liar.everyone) for client in liar.everyone}
    for client in liar.everyone:
        assert not liar.gets_shares(client, liar.everyone, signatures | {client: signatures[client][::-1]})


def recorded_round():
    """One client's requests, and its state before each of them."""
    run, requests, states = Round(*COMPLETE), {}, {}
    name = run.names[0]
    for stage in list(Stage)[:4]:
        sent = run.collector.requests()
        requests[stage], states[stage] = sent[name], run.states.get(name)
        run.answer(stage, sent, sent)
    return run, name, requests, states | {Stage.OVER: run.states[name]}


def test_a_stage_asked_twice_or_out_of_order_ends_the_clients_round():
    run, name, requests, states = recorded_round()
    for due, asked in itertools.product([*LATER_STAGES, Stage.OVER], LATER_STAGES):
        run.states[name] = states[due]
        if asked == due:
            run.ask(asked, name, requests[asked])
        for stage in [asked, *LATER_STAGES]:
            with pytest.raises(ProtocolError, match="out of turn"):
                run.ask(stage, name, requests[stage])


def test_truncated_oversized_and_misaddressed_requests_end_the_clients_round():
    run, name, requests, states = recorded_round()
    for stage, request in requests.items():
        replayed = header(stage, run.graph.context(b"round 0")) + request[HEADER_BYTES:]
        for wrong in [*(request[:end] for end in range(len(request))), request + b"\0", request * 1000, replayed]:
            run.states[name] = states[stage]
            with pytest.raises(ProtocolError):
                run.ask(stage, name, wrong)
        if stage != Stage.KEYS:
            with pytest.raises(ProtocolError, match="round is over"):
                run.ask(stage, name, request)
