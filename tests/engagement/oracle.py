"""The model as its equations read: float64, one player at a time, attention by the full sums."""

from itertools import pairwise

import jax
import numpy as np
from scipy import stats
from scipy.special import expit, log_expit, log_softmax, logit, softmax

from gamedyn_jax.engagement.engine.scaling import Profile
from gamedyn_jax.engagement.process.chain import Chain


def softplus(x):
    return np.logaddexp(0, x)


def dense(layer, x):
    return layer["kernel"] @ x + layer.get("bias", 0)


class Oracle:
    """One player of a finely timed log. Times are in hours since 1970."""

    def __init__(self, model, log, index, effects):
        self.spec, self.scaler, weights = model.fitted.engine
        self.schema, self.w = self.scaler.schema, jax.tree.map(np.float64, weights)
        self.effects, self.traits = effects, self.scaler.traits(log)[:, index].astype(float)
        own = slice(*log.offsets[index : index + 2])
        self.start, self.open, self.until = log.start[own], log.open[own], log.until[index]
        self.values = self.scaler.values(log)[:, own].T.astype(float)
        self.paced = self.schema.levels > 0
        self.day = self.scaler.periods.index(self.start)
        self.days = np.arange(self.day[0], self.scaler.periods.index(self.until) + 1)
        self.shifts = self.scaler.shifts(log, self.days)[1][:, 0]
        self.boost = (self.shifts[1:] - self.shifts[:1]).T[
            self.day - self.day[0]
        ] * self.scaler.gain
        self.sparse = np.array([mark.sparse for mark in self.schema.marks])
        self.center = self.scaler.center + self.boost * ~self.sparse
        self.closes = np.minimum(self.scaler.periods.start(self.day + 1), self.until + 0.024)
        self.owed = [(self.day[i:] == day).sum() for i, day in enumerate(self.day)]
        self.cohort = self.scaler.cohort(Profile.of(log).take([index]))
        dead = np.nan_to_num(log.duration[own]) if self.spec.dead_time else 0
        self.end = self.start + dead
        times, marks = self.scaler.calendar(log.calendar)
        events = [(t, 0, i) for i, t in enumerate(self.end)]
        events += [(t, 1, i) for i, t in enumerate(times) if self.start[0] <= t < self.until]
        self.events, self.hidden, self.carried = sorted(events), [], []
        h, last, count = np.zeros(self.spec.hidden), self.start[0], 0
        for t, outside, i in self.events:
            gap = t - last if outside else self.start[i] - self.end[i - 1]
            values = np.where(outside or self.open[i], np.nan, self.values[0 if outside else i])
            x = [1 - outside, count == 0, self.log_time(gap) if count else 0]
            x += [*self.encoded(values, 0 if outside else i), *self.traits, outside]
            x += [*(np.nan_to_num(marks[:, i]) if outside else np.zeros(len(marks)))]
            new = self.gru(h, np.tanh(dense(self.w["encoder"]["embedding"], np.array(x, float))))
            h = h if outside and self.spec.separate_calendar else new
            self.hidden.append(new)
            self.carried.append(h)
            last, count = t, count + 1 - outside

    def log_time(self, span):
        s = self.scaler
        return (
            3 * np.minimum(np.log1p(span / s.shortest) / np.log1p(s.window / s.shortest), 1) - 1.5
        )

    def encoded(self, values, i):
        out = []
        for value, center, spread in zip(values, self.center[i], self.scaler.spread, strict=False):
            size = np.clip((np.log(value) - center) / spread, -4, 4) if value > 0 else 0
            out += [1 if value > 0 else -1 if value == 0 else 0, size]
        return np.array([*out, *(values[-1] == np.arange(len(self.schema.labels)))], float)

    def gru(self, h, x):
        cell = self.w["encoder"]["cell"]
        new, old = (
            np.split(dense(cell["from_input"], x), 3),
            np.split(dense(cell["from_hidden"], h), 3),
        )
        reset, keep = expit(new[0] + old[0]), expit(new[1] + old[1])
        return keep * h + (1 - keep) * np.tanh(new[2] + reset * old[2])

    def attention_terms(self, seen, t):
        """(behaviours, events, times): what each of the first `seen` events adds to each logit."""
        s, w, slots = self.scaler, self.w["attention"], self.spec.slots
        scales = s.shortest * (s.window / 2 / s.shortest) ** (np.arange(1, slots + 1) / slots)
        learned = w["log_rate"].copy()
        if self.spec.separate_calendar:
            scales, learned[:, slots:] = np.append(scales, [6, 24]), np.tanh(learned[:, slots:])
        rates, h = np.exp(learned) / scales, np.array(self.hidden[:seen]).T
        time, outside, _ = np.array(self.events[:seen]).T
        score = (w["scores"]["kernel"] @ h + w["scores"]["bias"][:, None]).reshape(*rates.shape, -1)
        weight = np.exp(score[..., None] - rates[..., None, None] * (t - time[:, None]))
        if self.spec.separate_calendar:
            weight *= ((np.arange(len(scales)) >= slots)[:, None] == outside)[..., None]
        value = (w["values"]["kernel"] @ h).reshape(-1, len(scales), seen, 1)
        value[1:, slots:] *= not self.paced
        return (weight * value / (1 + weight.sum(2, keepdims=True))).sum(1)

    def waves(self, t):
        angle = 2 * np.pi * np.multiply.outer(self.schema.harmonics, t / 168)
        return np.concatenate([np.sin(angle), np.cos(angle)])

    def context(self, seen, n):
        """The heads' input and the habit, after `seen` events of which `n` are activities."""
        if not self.spec.summaries:
            return self.carried[seen - 1], None
        s, start, end = self.scaler, self.start[:n], self.end[:n]
        fresh = np.append(1, 1 - np.exp(-(start[1:] - end[:-1]) / s.unit))
        weight = fresh * 0.985 ** np.arange(n)[::-1]
        habit = self.waves(start) @ weight / (weight.sum() + 4)
        spans = np.geomspace(max(s.window / 200, s.shortest), 2 * s.window, 6)
        decay, tenure = np.exp(-(end[-1] - end) / spans[:, None]), end[-1] - start[0]
        usual = 1 + spans / (s.unit + spans / 30)
        expected = usual * (1 - np.exp(-(tenure + spans[0]) / spans))
        rates = np.log((np.array([decay.sum(1), decay @ fresh]) + 1e-3) / expected)
        means = 0
        for i in range(n):
            x = self.encoded(np.where(self.open[i], np.nan, self.values[i]), i)
            means = means + np.maximum([[0.25], [0.03]], 1 / (i + 2)) * (x - means)
        now = self.waves(end[-1])
        inputs = [*self.carried[seen - 1], self.log_time(tenure), 1 - 4 / np.sqrt(n + 3)]
        inputs += [*rates.ravel(), *2 * means.ravel(), now[0], now[len(now) // 2], now @ habit]
        return np.tanh(dense(self.w["context"], np.array([*inputs, *self.traits]))), habit

    def logits(self, seen, t):
        """Every behaviour's logit at the times `t`, and the context, given `seen` events."""
        n = sum(not outside for _, outside, _ in self.events[:seen])
        (context, habit), s, w = self.context(seen, n), self.scaler, self.w["intensity"]
        logits = self.effects[:, None] + self.attention_terms(seen, t).sum(1)
        logits[0] -= self.effects[0] * self.paced
        logits[0] += dense(self.w["level"], context if self.spec.summaries else context[:0])[0]
        silence = t - self.end[n - 1]
        if self.spec.knots:
            position, last = np.log1p(silence / s.shortest), np.log1p(s.window / 2 / s.shortest)
            knots = np.linspace(0, last, self.spec.knots + 1)
            curve = dense(w["curve"], context)
            if self.paced:
                owed, closes = self.owed[n], self.closes[n]
                left = np.clip((closes - self.events[seen - 1][0]) / 24, 1e-3, 1)
                pace = [np.log(owed), 1 / owed - 1, np.log(left), closes - self.end[n - 1] >= 24]
                curve += dense(w["pace"], np.array(pace)) + np.log(owed)
            logits[0] += np.interp(position, knots, curve)
            logits[0] -= softplus(dense(w["fading"], context)) * np.maximum(position - last, 0)
        if self.spec.rhythm:
            rhythm = w["population"] + np.tile(1 + dense(w["habit_gain"], context), 2) * habit
            logits[0] += (
                rhythm @ self.waves(t) * silence / (silence + s.unit * np.exp(w["onset"]) / 10)
            )
        return logits, context, silence

    def intensity(self, seen, t):
        link = np.exp if self.spec.link == "exp" else softplus
        n = sum(not outside for _, outside, _ in self.events[:seen])
        return link(self.logits(seen, t)[0][0]) / (
            self.closes[n] - t if self.paced else self.scaler.unit
        )

    def integral(self, seen, begin, end):
        """Midpoints of a fine grid that is finer still near both ends."""
        fine = (end - begin) * np.geomspace(1e-7, 1, 600)
        edges = np.unique([*np.arange(0, end - begin, 0.1), *fine, *(end - begin - fine)])
        return self.intensity(seen, begin + (edges[1:] + edges[:-1]) / 2) @ np.diff(edges)

    def marks(self, seen, i):
        t, values, s, total = self.start[i : i + 1], self.values[i], self.scaler, 0
        logits, context, silence = self.logits(seen, t)
        if self.spec.summaries:
            when = [
                self.log_time(silence),
                np.exp(-silence / s.unit),
                *self.waves(t),
            ]
            if self.paced:
                room = np.clip((np.append(self.closes, np.inf)[i + 1] - t) / 24, 1e-3, 3)
                crowd, today = np.log([*self.owed, 1][i + 1]), self.owed[i] > 1
                when += [np.log(room) / 2, [crowd, crowd * today, today]]
            context = np.tanh(context + dense(self.w["arrival"], np.concatenate(when)))
        for k, value in enumerate(values):
            x = [*(context if self.spec.summaries else [])]
            x += [*self.encoded(values, i)[: 2 * k]] if self.spec.chained_marks else []
            out = dense(self.w["marks"]["heads"][k], np.array(x))
            if np.isnan(value) or (self.open[i] and value == 0):
                continue
            if k == len(self.schema.marks):
                total += log_softmax(out + logits[1 + 2 * k :, 0])[int(value)]
                continue
            mark, (hurdle, size) = self.schema.marks[k], out[:2] + logits[1 + 2 * k : 3 + 2 * k, 0]
            if self.paced and mark.law == "log-normal":
                earlier = np.array(
                    [self.encoded(self.values[j], j)[2 * k : 2 * k + 2] for j in range(i)]
                )
                size += earlier[:, 1].sum() / ((earlier[:, 0] > 0).sum() + s.shrinkage[k])
            record = 1.0
            if self.paced and mark.sparse and mark.needs < 0:
                (some, none, willing), positive = s.odds[k], (self.values[:i, k] > 0).sum()
                chances = []
                for paid, tried in ((positive, i), (0, 0)):
                    odds = willing * stats.betabinom.pmf(0, tried, some, none)
                    would = 1 if paid else odds / (1 + odds)
                    chances.append(would * (some + paid) / (some + none + tried))
                record = max(np.exp(logit(chances[0]) - logit(chances[1])), np.exp(-12))
                hurdle += np.log(record)
            if self.paced and mark.sparse:
                usual = 1 - 1 / (1 + (s.gain[k] - 1) * record)
                lift = np.exp(self.boost[i, k] / s.gain[k])
                hurdle += np.log(lift / max((1 - usual * lift) / (1 - usual), 0.05))
            if self.spec.chained_marks and mark.needs >= 0 and values[mark.needs] == 0:
                hurdle -= 40
            total += log_expit(hurdle if value > 0 else -hurdle)
            if value > 0 and mark.law == "log-normal":
                weights, offsets, widths = np.split(out[2:], 3)
                sigma = min(2 * s.spread[k], 1.5) * (0.02 + 0.98 * expit(widths))
                law = stats.lognorm(
                    sigma, scale=np.exp(self.center[i, k] + s.spread[k] * (size + offsets))
                )
                low, high = (
                    value - 0.5 if value > 1.5 else 0,
                    np.inf if self.open[i] else value + 0.5,
                )
                above, below = law.sf(low) - law.sf(high), law.cdf(high) - law.cdf(low)
                mass = np.where(law.sf(low) < 0.5, above, below)
                total += np.log(softmax(weights) @ mass + 1e-18)
                if self.paced and k == 0 and i + 1 < len(self.start):
                    longest = (self.closes[i + 1] - t[0]) // s.ticks[0]
                    total -= np.log(softmax(weights) @ law.cdf(longest + 0.5) + 1e-9)
            elif value > 0:
                r, mean = 0.02 + 20 * expit(out[2] - 3), np.exp(size + self.center[i, k])
                law = stats.nbinom(r, r / (r + mean))
                total += law.logpmf(value) - law.logsf(0)
        return total

    def log_likelihood(self, since=-np.inf):
        """The terms of timing and of marks."""
        entries = np.array([t for t, _, _ in self.events])
        time, marks = self.counts(since) if self.paced else 0.0, 0.0
        for i, stop in enumerate([*self.start[1:], self.until][: len(self.start) - self.paced], 1):
            begin = max(self.end[i - 1], since)
            if self.paced:
                begin = max(begin, self.scaler.periods.start(self.day[i]))
            if stop > begin:
                cuts = [begin, *entries[(entries > begin) & (entries < stop)], stop]
                for a, b in pairwise(cuts):
                    time -= self.integral(int((entries <= a).sum()), a, b)
            if i < len(self.start) and stop >= since:
                seen = int((entries < stop).sum())
                time += np.log(self.intensity(seen, np.array([stop]))[0])
                marks += self.marks(seen, i)
        return time, marks

    def counts(self, since):
        """The chain's term, by the forward algorithm over the days, split at `since`."""
        periods, days = self.scaler.periods, self.days[:, None]
        chain = Chain(self.w["chain"], self.schema, self.scaler.scales)
        shares = np.array(chain.opening(self.cohort), float)[:, 0]
        young, old = np.split(np.array(chain.moves, float), 2)
        youth = np.array(chain.youth(self.cohort, days))[:, 0]
        factors = np.array(chain.factor(self.cohort, days, self.shifts[0, :, None]))[:, 0]
        rate, burst, regularity, dispersion = (
            np.array(x, float).ravel()
            for x in (chain.rate, chain.burst, chain.regularity, chain.dispersion)
        )
        total = 0.0
        for day, factor, weight in zip(self.days, factors, youth, strict=True):
            edges = np.clip(periods.start([day, day + 1]), self.start[0], self.until)
            for begin, end in pairwise([edges[0], np.clip(since, *edges), edges[1]]):
                if end == begin:
                    continue
                scaled = factor * np.diff(periods.elapsed([begin, end]))[0]
                scaled *= np.exp(self.effects[0] * (begin >= since))
                bursts = rate * scaled / (1 + burst * scaled)
                active = (1 - regularity) * bursts / (1 + bursts) + regularity * np.minimum(
                    bursts, 1
                )
                extra = stats.nbinom(
                    dispersion, dispersion / (dispersion + rate * scaled / active - 1)
                )
                count = (
                    (self.start[1:] >= begin) & (self.start[1:] < end + (end == self.until))
                ).sum()
                shares = shares * (active * extra.pmf(count - 1) if count else 1 - active)
                total += np.log(shares.sum()) * (begin >= since)
                shares /= shares.sum()
            shares = shares @ (weight * young + (1 - weight) * old)
        return total
