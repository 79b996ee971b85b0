"""A scenario as a coordinator runs it: with public files alone, and with sites in place of its data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median_low

from fedmeta.data.digest import digest
from fedmeta.data.federation.loaded import Federation
from fedmeta.data.federation.loading import load_federation
from fedmeta.data.federation.public import load_public
from fedmeta.data.readers.layout import Layout
from fedmeta.data.records import Records
from fedmeta.data.settings import DataSettings, is_built_in
from fedmeta.data.text.own_files import read_records
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.errors import InputError
from fedmeta.protocol.plan import hash_of_json
from fedmeta.runs.lineage.marks import marked_tokenizer
from fedmeta.runs.preparation import Preparation, prepare
from fedmeta.scenario.schema import Scenario
from fedmeta.tasks.settings import NEXT_WORD

# No site can have this name.
_EVALUATION_CLIENT = "public text"
_ANY_SIZE = 1


@dataclass(frozen=True)
class _CoordinatorStore:
    """Of a site, the coordinator knows the nominal size and nothing else."""

    sizes: Mapping[str, int]
    evaluation: Records | None

    def records(self, client: str) -> Records:
        assert client == _EVALUATION_CLIENT
        assert self.evaluation is not None
        return self.evaluation

    def size(self, client: str) -> int:
        return self.sizes[client] if client in self.sizes else len(self.records(client))


class DeployedStudy:
    """Raises `InputError` for a scenario that cannot be deployed. It never opens a private `data.source`."""

    def __init__(self, name: str, scenario: Scenario, evaluation: Path | None) -> None:
        _refuse_what_only_a_simulation_has(scenario)
        self.name, self.scenario = name, scenario.resolved()
        self.vocabulary, self._public_text = _public_side(scenario.data)
        self._evaluation = None
        if evaluation is not None:
            layout = Layout.saved_as(scenario.data.public_format or scenario.data.file_format)
            self._evaluation = read_records(evaluation, layout, self.vocabulary, scenario.data.window)
        planned = scenario.client.nominal_records
        self._size = median_low(planned.values() or [_ANY_SIZE]) if isinstance(planned, dict) else int(planned)
        # The plan is the same for any roster, once the defaults that follow from one are settled.
        preparation = self.prepare({f"site-{index}": self._size for index in range(scenario.server.cohort)})
        if preparation.plan.sharing:
            self.scenario = _with_settled_defaults(self.scenario, preparation)
        self.plan = preparation.plan
        self.tokenizer_json = marked_tokenizer(self.vocabulary, preparation.lineage.tokenizer)
        """The content for a copy of the tokenizer, which keeps what it came from."""

    def prepare(self, sizes: Mapping[str, int]) -> Preparation:
        """`sizes` is the roster, with each site's nominal size."""
        scenario, sizes, tokenizer = self.scenario, dict(sorted(sizes.items())), self.vocabulary.to_json()
        changes = {
            "availability": {"online": 1.0, "dropout": 0.0},
            "simulation": {"device": "cpu"},
            "data": {"max_records": None},
            "client": {"nominal_records": sizes},
            "evaluation": {"holdout": "clients", "group": "test", "clients": int(self._evaluation is not None)},
        }
        tables = {table: getattr(scenario, table).model_copy(update=keys) for table, keys in changes.items()}
        federation = Federation(
            name=f"the study {self.name}",
            generated=False,
            record_unit="one person, as each site's policy says",
            vocabulary=self.vocabulary,
            public=(),
            training=tuple(sizes),
            validation=(),
            test=() if self._evaluation is None else (_EVALUATION_CLIENT,),
            public_text=self._public_text,
            fingerprint=digest(self.name, tokenizer),
            store=_CoordinatorStore(sizes, self._evaluation),
        )
        scenario = scenario.model_copy(update=tables)
        preparation = prepare(scenario, federation, deployed=True, expected_records=self._size)
        plan = preparation.plan.model_copy(update={"study": self.name, "tokenizer": hash_of_json(tokenizer)})
        return replace(preparation, plan=plan)


def _with_settled_defaults(given: Scenario, preparation: Preparation) -> Scenario:
    """The sizes stay the planned ones, and an automatic rate is still fitted to the sites that enrol."""
    settled = preparation.scenario
    rate = {"learning_rate": "auto"} if preparation.has_automatic_rate else {}
    tables = {
        "model": settled.model,
        "privacy": settled.privacy,
        "client": settled.client.model_copy(update={"nominal_records": given.client.nominal_records}),
        "server": settled.server.model_copy(update=rate),
    }
    return given.model_copy(update=tables)


def _refuse_what_only_a_simulation_has(scenario: Scenario) -> None:
    if scenario.seed is not None:
        raise InputError("a deployment takes no seed, since anyone could redraw its noise; remove it by --set seed=")
    if scenario.task_name != NEXT_WORD:
        raise InputError(f"the task is {scenario.task_name!r}, and sites hold text, for {NEXT_WORD!r} alone")
    if scenario.client.nominal_records == "actual":
        raise InputError('client.nominal_records is "actual", and no site tells its true size; give a number')
    if scenario.server.early_stopping:
        raise InputError("server.early_stopping needs validation clients, and a coordinator holds none; leave it out")
    if scenario.privacy.secure_aggregation and "cohort" not in scenario.server.model_fields_set:
        raise InputError(
            "with privacy.secure_aggregation, the plan that the sites approve says how many of them share the noise; "
            "set server.cohort to the number of sites"
        )


def _public_side(data: DataSettings) -> tuple[Vocabulary, Records | None]:
    if is_built_in(data.source):
        federation = load_federation(data, protected=True, hold_out_clients=False)
        vocabulary, text = federation.vocabulary, federation.public_text
    else:
        vocabulary, text, *_ = load_public(data, None)
    if vocabulary is None:
        raise InputError("a coordinator holds no client's text, so give data.tokenizer or data.public")
    return vocabulary, text
