// The map of the frequent keys, and the search among them.

const NEIGHBOURS = 15;

// Returns a function from a key's place to its nearest others, as [place, cosine].
function nearestFinder({ vectors, vector_size: size, frequent }) {
  const numbers = Int8Array.from(atob(vectors), (character) => character.charCodeAt(0));
  function dot(first, second) {
    let sum = 0;
    for (let i = 0; i < size; i++) sum += numbers[first * size + i] * numbers[second * size + i];
    return sum;
  }
  const norms = frequent.map((_, place) => Math.sqrt(dot(place, place)) || 1);
  return (place) =>
    norms
      .map((norm, other) => [other, dot(place, other) / (norm * norms[place])])
      .filter(([other]) => other !== place)
      .sort((first, second) => second[1] - first[1])
      .slice(0, NEIGHBOURS);
}

// Returns a mark for each key. A label that would cover a more frequent key's shows only under the pointer.
function drawMap({ map, frequent }, choose) {
  const [width, height, characterWidth, lineHeight] = [860, 640, 6.2, 11];
  const labelled = [];
  const marks = map.map(([u, v], place) => {
    const [x, y, text] = [10 + u * (width - 90), 10 + v * (height - 20), frequent[place]];
    const end = x + 6 + characterWidth * text.length;
    const crowded = labelled.some((other) => Math.abs(other.y - y) < lineHeight && other.x < end && x < other.end);
    if (!crowded) labelled.push({ x, y, end });
    const mark = svg("g", { class: crowded ? "crowded" : "" });
    mark.append(svg("circle", { cx: x, cy: y, r: 2.5 }), svg("text", { x: x + 4, y: y + 4 }, text));
    mark.addEventListener("click", () => choose(place));
    return mark;
  });
  byId("map").replaceChildren(svg("svg", { viewBox: `0 0 ${width} ${height}` }, ...marks));
  return marks;
}

function showExplorer(facts) {
  const { frequent } = facts;
  byId("explorer").hidden = frequent.length < 2;
  const [query, results] = [byId("query"), byId("neighbours")];
  const nearest = nearestFinder(facts);
  const marks = drawMap(facts, choose);

  function link(place) {
    const button = html("button", { type: "button" }, frequent[place] || "(empty)");
    button.addEventListener("click", () => choose(place));
    return button;
  }

  function highlight(chosen, near) {
    marks.forEach((mark, place) => {
      mark.classList.toggle("chosen", place === chosen);
      mark.classList.toggle("near", place === chosen || near.includes(place));
    });
  }

  function showNeighbours(place) {
    const found = nearest(place);
    results.replaceChildren(table(found.map(([other, cosine]) => [link(other), cosine.toFixed(2)])));
    highlight(place, found.map(([other]) => other));
  }

  function choose(place) {
    query.value = frequent[place];
    showNeighbours(place);
  }

  function suggest(text) {
    const part = text.trim().toLowerCase();
    const similar = [...frequent.keys()].filter((place) => frequent[place].toLowerCase().includes(part));
    const rows = similar.slice(0, NEIGHBOURS).map((place) => [link(place), ""]);
    results.replaceChildren(note(rows.length ? "Keys that contain it:" : "No key here contains that."), table(rows));
    highlight(-1, []);
  }

  query.addEventListener("input", () => {
    const place = frequent.indexOf(query.value);
    if (place < 0) suggest(query.value);
    else showNeighbours(place);
  });
  byId("map-note").append(
    `The ${whole(marks.length)} most frequent keys, by t-SNE. Near means similar; long distances mean little.`,
  );
  const among = frequent.length < facts.keys ? `the ${whole(frequent.length)} most frequent of` : "all";
  byId("search-note").append(`Among ${among} ${whole(facts.keys)} keys, by cosines of rounded vectors.`);
  if (frequent.length) choose(marks.length >> 1);
}
