#include "coordinator/answering.h"

Status answer_append(Request *request, const Reference *reference, const FoundBuild *build,
                     const char *nonce, const Asker *asker, Buffer *reply, Error *error) {
    Database *index = request->index;
    ReferenceText text = reference_text(reference);
    Answer answer = {text.text,
                     build->manifest,
                     {SELECT_INTEGER(index, QUERY_FARM_EPOCH),
                      SELECT_INTEGER(index, QUERY_TAG_LAST_MOVE, reference->name, reference->tag)},
                     .asker = *asker};
    TRY(digest_read(nonce, &answer.nonce, error));
    const Signer *signer = NULL;
    TRY(coordinator_signer(request->coordinator, index, &signer, error));
    return answer_encode(&answer, signer, reply, error);
}
