//! `millrace import`: loads a file into a topic, as a client.
