"""Stand between an engine and its store."""

from cassorm.engine.dialect import database_of
from cassorm.store.requests import NoReply


class Wiretap:
    """Notes the waves on which a caller waits. Work done in the background passes it by."""

    def __init__(self, engine):
        self.database = database_of(engine)
        self._store, self.database.store = self.database.store, self
        self._timeout = self.database.client.timeout
        self.waves = []
        self.mend()

    def __getattr__(self, name):
        return getattr(self._store, name)

    def lose(self, matches, *, delivered, then_cut):
        """Lose the next matching request, or its reply if `delivered`; with `then_cut`, all after it too."""
        self._matches, self._delivered, self._then_cut = matches, delivered, then_cut

    def mend(self):
        self._matches, self._cut = None, False
        self.lost = None
        self.database.client.timeout = self._timeout

    def deliver_late(self, request):
        return self._store.execute([request])[0]

    def execute(self, wave):
        self.waves.append(wave)
        if self._cut:
            return [NoReply("the line is cut") for _ in wave]
        lost = next(filter(self._matches, wave), None) if self._matches else None
        if lost is None:
            return self._store.execute(wave)
        self._matches, self.lost = None, lost
        if self._then_cut:
            self._cut, self.database.client.timeout = True, 0.02
        if self._delivered:
            self.deliver_late(lost)
        return [NoReply("lost") if request is lost else self.deliver_late(request) for request in wave]
