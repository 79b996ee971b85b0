"""A site: the ClientApp of the simulation, with its own records, policy, ledger and secret noise."""

import logging
import math
import time
from pathlib import Path

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable

from fedmeta.client.app import build_client_app, hiding_failures
from fedmeta.client.host import ClientData, Host
from fedmeta.deploy.admission import Admission
from fedmeta.deploy.final_model import personalise_model, store_model
from fedmeta.deploy.folders import SiteFolder
from fedmeta.deploy.policy import read_policy
from fedmeta.deploy.site_records import RecordLoader, load_site_records, vocabulary_of
from fedmeta.errors import InputError
from fedmeta.models.spec import TaskSpec
from fedmeta.privacy.lifetime import RefusalError
from fedmeta.privacy.mechanisms import Allowance
from fedmeta.privacy.randomness import SecretKeys
from fedmeta.privacy.site_ledger import SiteLedger, Study
from fedmeta.protocol.bundles import bundle_reply
from fedmeta.protocol.enrolment import read_offer, write_acceptance
from fedmeta.protocol.messages import read_request
from fedmeta.protocol.plan import Plan

_LAST_ROUND = 10_000_000

logger = logging.getLogger("fedmeta.site")


class Site:
    """Raises `InputError` for a bad policy, ledger or data file, so that no server ever hears of one."""

    def __init__(self, path: Path, loader: RecordLoader | None = None) -> None:
        self.folder = SiteFolder(path)
        self.policy = read_policy(self.folder.policy)
        self.ledger = SiteLedger(self.folder.ledger)
        self.ledger.verify()
        self.vocabulary = vocabulary_of(self.policy, path)
        self.records = load_site_records(self.policy, path, self.vocabulary, loader)
        self._admission = Admission(self.policy, self.vocabulary)

    def client_app(self) -> ClientApp:
        """`query` offers a study, `train` is a participation, and `evaluate` brings the final model."""
        host = Host(
            self, self, SecretKeys(), on_failure=log_failure, plugins=self._admission.plugins, loops_own_models=True
        )
        app = build_client_app(host, mods=[self._pad_reply_time, bundle_reply])
        app.query()(hiding_failures(self._consider_offer, log_failure))
        app.evaluate()(hiding_failures(self._receive_model, log_failure))
        return app

    def load(self, context: Context, plan: Plan) -> ClientData:
        return ClientData("site", self.records.training)

    def admit(self, client: str, plan: Plan, round_: int) -> Allowance:
        if not 1 <= round_ <= _LAST_ROUND:
            raise RefusalError(f"there is no round {round_}")
        study, allowance = self._admission.accept(plan, self.ledger)
        used = self.ledger.charge(study.name, round_)
        logger.info("study %s, round %d: participation %d of %d", study.name, round_, used, study.participations)
        return allowance

    def _consider_offer(self, message: Message, context: Context) -> Message:
        study, _ = self._admission.accept(read_offer(message), self.ledger)
        logger.info("accepted the study %s, with the plan %s", study.name, study.plan_hash)
        return Message(write_acceptance(study.nominal_records), reply_to=message)

    def _receive_model(self, message: Message, context: Context) -> Message:
        request = read_request(message)
        study, _ = self._admission.terms(request.plan, accepted := self.ledger.studies())
        if study.name not in accepted or accepted[study.name].plan_hash != study.plan_hash:
            raise RefusalError(f"a model came for the study {study.name!r}, whose plan this site has not accepted")
        # Only a study's first model touches the records: each further one would be a free look at the time taken.
        if store_model(self.folder.models / study.name, self._task_of(study), request.weights, self.vocabulary):
            try:
                logger.info("%s", self.personalise(study.name))
            except Exception as error:  # It can depend on the records, so the reply must not show it.
                log_failure(error)
        return Message(RecordDict(), reply_to=message)

    def personalise(self, name: str) -> str:
        """Adapts a study's final model to this site, and describes its scores."""
        if (study := self.ledger.studies().get(name)) is None:
            raise InputError(f"this site has accepted no study {name!r}")
        return personalise_model(self.folder.models / name, self._task_of(study), self.records, self.policy.evaluation)

    def _task_of(self, study: Study) -> TaskSpec:
        return self._admission.plugins.with_model(Plan.model_validate_json(study.plan).task)

    def _pad_reply_time(self, message: Message, context: Context, answer: ClientAppCallable) -> Message:
        started, slot = time.monotonic(), self.policy.reply_seconds
        reply = answer(message, context)
        if slot is None:
            return reply
        took = time.monotonic() - started
        if took > slot:
            logger.warning("a reply took %.1f s, and the server can tell: raise reply_seconds, which is %g", took, slot)
        time.sleep(max(0, started + slot * math.ceil(took / slot) - time.monotonic()))
        # The first reply carries the time at which it was made.
        return Message(reply.error if reply.has_error() else reply.content, reply_to=message)


def log_failure(error: Exception) -> None:
    if isinstance(error, RefusalError):
        logger.warning("refused: %s", error)
    else:
        logger.error("could not answer a request", exc_info=error)
