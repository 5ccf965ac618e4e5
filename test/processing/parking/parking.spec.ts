// The cases are in files of their own, and share this spec because each spec costs a second to load.
import './parking-cases.js';
import './resume-cases.js';
import './neighbour-cases.js';
import './metric-cases.js';
