// The cluster's nodes, and what each holds.

import { select } from '../api.js';
import { badge, banner, h, heading, show } from '../dom.js';
import { items, plural, sum } from '../format.js';
import { poll } from '../poll.js';
import { Listing, figure } from '../tables.js';

/** @typedef {import('../api.js').Row} Row */

const PLACES =
  'SELECT leader, replicas::text, in_sync::text, count(*) AS partitions FROM sys.partitions GROUP BY 1, 2, 3';

/** @param {Row} node */
function role(node) {
  const name = node.is_controller === 't' ? 'controller' : 'broker';
  return node.draining === 't' ? `${name}, draining` : name;
}

/** @type {import('../tables.js').Field<Row>[]} */
const FIELDS = [
  { name: 'Node', key: (node) => Number(node.node_id), cell: (node) => node.node_id },
  {
    name: 'State',
    key: (node) => node.alive,
    cell: (node) => (node.alive === 't' ? badge('good', 'alive') : badge('bad', 'down')),
  },
  { name: 'Role', cell: role },
  { name: 'Peer address', cell: (node) => node.address },
  { name: 'Zone', key: (node) => node.zone ?? '', cell: (node) => node.zone ?? h('span', { class: 'null' }, 'none') },
  figure('Leads', (node) => node.leads),
  figure('Replicas', (node) => node.replicas),
  figure('Out of sync', (node) => node.replicas - node.inSync),
];

/** @param {AbortSignal} signal */
export function nodesPage(signal) {
  const text = (/** @type {Row} */ node) => `${node.node_id} ${node.address} ${node.zone ?? ''}`;
  const [top, listing] = [h('div'), new Listing('Nodes', FIELDS, { text, none: 'No node has joined yet.' })];
  const status = poll(signal, async () => {
    const nodes = await select(signal, 'SELECT * FROM sys.nodes ORDER BY node_id');
    const places = await select(signal, PLACES);
    const partitions = (/** @type {(place: Row) => boolean} */ test) =>
      sum(places.filter(test).map((place) => Number(place.partitions)));
    const leaderless = partitions((place) => place.leader === null);
    show(top, leaderless > 0 && banner('bad', `There is no leader for ${plural(leaderless, 'partition')}.`));
    listing.set(
      nodes.map((node) => ({
        ...node,
        leads: partitions((place) => place.leader === node.node_id),
        replicas: partitions((place) => items(place.replicas).includes(node.node_id)),
        inSync: partitions((place) => items(place.in_sync).includes(node.node_id)),
      })),
    );
  });
  const note = h('p', { class: 'note' }, 'The counts are of partitions, in the topics that this role may see.');
  return [heading('Nodes'), status, top, listing.element, note];
}
