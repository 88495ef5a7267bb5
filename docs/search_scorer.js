// Sphinx's default weights, and then: a name as it was typed comes first, and fluid's come last.
var Scorer = {
  objNameMatch: 11,
  objPartialMatch: 6,
  objPrio: { 0: 15, 1: 5, 2: -5 },
  objPrioDefault: 0,
  title: 15,
  partialTitle: 7,
  term: 5,
  partialTerm: 2,

  score([page, title, , , score]) {
    const query = new URLSearchParams(location.search).get("q").trim();
    return score + 2 * title.endsWith(`.${query}`) - 8 * page.startsWith("reference/fluid");
  },
};
