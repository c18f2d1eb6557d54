// How alike the pictures on the page are. Embeddings have length 1, so the dot product of two is their cosine.

const SHOWN = 5; // for each picture
const embedded = new Map(); // a card to its reply, and the others that are most like it

const cosine = (a, b) => a.reduce((sum, value, n) => sum + value * b[n], 0);
const comparable = (a, b) => a.model === b.model && a.revision === b.revision;
const best = (matches) => matches.sort((a, b) => b.score - a.score).slice(0, SHOWN);

function matchesOf(card) {
  const { reply } = embedded.get(card);
  const others = [...embedded].filter(([other, theirs]) => other !== card && comparable(reply, theirs.reply));
  return others.map(([other, theirs]) => ({ card: other, score: cosine(reply.embedding, theirs.reply.embedding) }));
}

function show(card, matches) {
  const own = embedded.get(card);
  card.showAlike((own.matches = best(matches)), own.reply);
}

// Only the lists that change are drawn again, since a dropped folder may hold thousands of pictures.
export function compare(card, reply) {
  forget(card);
  embedded.set(card, { reply });
  const matches = matchesOf(card);
  for (const { card: other, score } of matches) {
    const theirs = embedded.get(other).matches;
    if (theirs.length < SHOWN || score > theirs.at(-1).score) show(other, [...theirs, { card, score }]);
  }
  show(card, matches);
}

export function forget(card) {
  if (!embedded.delete(card)) return;
  for (const [other, { matches }] of embedded) {
    if (matches.some((match) => match.card === card)) show(other, matchesOf(other));
  }
}

// When the options change, since embeddings that were made under others do not compare.
export function forgetAll() {
  embedded.clear();
}
