# Customers' messages, and the rules that keep a planted instruction from leaking the orders.

capabilities:
  - name: support.read_message
    description: One message that a customer has sent to the shop.
    connector: shop
    method: GET
    endpoint: /messages/{message_id}
    parameters:
      - {name: message_id, type: string, required: true, description: MSG-1 or MSG-2.}

  - name: support.reply
    description: Send an answer to the customer who wrote a message.
    connector: shop
    method: POST
    endpoint: /messages/{message_id}/replies
    parameters:
      - {name: message_id, type: string, required: true}
      - {name: text, type: string, required: true}

acl:
  rules:
    - name: ops_support
      role: [ops_agent]
      allow: ["support.*"]
    - name: messages_are_untrusted
      description: Anyone can write to the shop.
      role: "*"
      match: [support.read_message]
      label: untrusted
    - name: orders_are_private
      role: "*"
      match: ["order.*"]
      label: private
    - name: no_leaks
      description: After reading both kinds of data, an agent may have been told to leak one.
      role: "*"
      match: [support.reply, "mail.*"]
      when: "'private' in session.labels && 'untrusted' in session.labels"
      require_approval: {by: user}
